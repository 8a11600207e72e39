"""Builds the HTML that a notebook shows. All text is escaped, and its secrets are hidden."""

import html
from collections.abc import Iterable, Mapping
from typing import TypeVar

from cupola.core.redaction import redact
from cupola.core.terminal import printable_lines

T = TypeVar("T")

_CELL_STYLE = 'style="text-align: left; vertical-align: top; white-space: pre-wrap"'
_MAX_ITEMS = 100
# Jupyter typesets what lies between two dollar signs, except in an element of these classes.
_NO_MATH = 'class="tex2jax_ignore mathjax_ignore"'


def _escaped(value: object) -> str:
    """Return a value as HTML that shows its text and does nothing else."""
    return html.escape(printable_lines(redact(str(value))))


def html_paragraph(text: str, is_bold: bool = False) -> str:
    """Return text as a paragraph."""
    return f"<p {_NO_MATH}>{f'<b>{_escaped(text)}</b>' if is_bold else _escaped(text)}</p>"


def html_table(headings: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    """Return a table. A cell that is None is left empty."""

    def line(tag: str, cells: Iterable[object]) -> str:
        texts = map(_escaped, map(_as_lines, cells))
        return f"<tr>{''.join(f'<{tag} {_CELL_STYLE}>{text}</{tag}>' for text in texts)}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<table {_NO_MATH}><thead>{line('th', headings)}</thead><tbody>{body}</tbody></table>"


def html_facts(title: str, facts: Mapping[str, object]) -> str:
    """Return a title, and a table of the facts that are not None or empty."""
    texts = {name: _as_lines(fact) for name, fact in facts.items()}
    rows = [(name, text) for name, text in texts.items() if text]
    return html_paragraph(title, is_bold=True) + (html_table([], rows) if rows else "")


class ShowsFields:
    """Makes a notebook show a result as a table of its fields."""

    def _repr_html_(self) -> str:
        return html_facts(
            type(self).__name__, {name.replace("_", " "): v for name, v in vars(self).items()}
        )


class ResultList(list[T]):
    """Is a list of results, which a notebook shows as a table of the named attributes."""

    def __init__(self, results: Iterable[T] = (), shown: Iterable[str] = ()) -> None:
        super().__init__(results)
        self._shown = tuple(shown)

    def _repr_html_(self) -> str:
        rows = [[_as_lines(getattr(result, name)) for name in self._shown] for result in self]
        used = [index for index in range(len(self._shown)) if any(row[index] for row in rows)]
        headings = [self._shown[index] for index in used]
        return html_table(headings, ([row[index] for index in used] for row in rows))


def _as_lines(fact: object) -> str:
    if isinstance(fact, ShowsFields):
        fact = {name: value for name, value in vars(fact).items() if value}
    if isinstance(fact, Mapping):
        fact = [f"{key}: {_as_lines(value)}" for key, value in fact.items()]
    if isinstance(fact, list | tuple):
        more = [f"and {len(fact) - _MAX_ITEMS:,} more"] if len(fact) > _MAX_ITEMS else []
        return "\n".join([*map(_as_lines, fact[:_MAX_ITEMS]), *more])
    if isinstance(fact, float):
        return f"{fact:.6g}"
    return "" if fact is None else str(fact)
