"""Renders the lineage as text: for a terminal, for Mermaid, for Graphviz and as JSON."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from cupola.catalog.formatting import cause_of
from cupola.core.redaction import redact
from cupola.core.terminal import printable
from cupola.report.lineage import Lineage, Node, State


class Look(NamedTuple):
    """Gives a state's meaning, and its colours in a terminal and in a diagram."""

    meaning: str
    terminal: str
    fill: str
    line: str


LOOKS: dict[State, Look] = {
    "fresh": Look("Up to date", "green", "#e3f6ec", "#17875a"),
    "stale": Look(
        "Building it would run it, or something upstream", "yellow", "#fdf2d8", "#a86a00"
    ),
    "failed": Look(
        "Its last build failed, or its code does not load", "bold red", "#fde7e7", "#cf3340"
    ),
    "never built": Look("Declared, with no version yet", "dim", "#ffffff", "#737b8c"),
    "imported": Look("Written outside a build", "blue", "#e4eefe", "#2b6cd9"),
    "linked": Look("Read from an outside table", "blue", "#e4eefe", "#2b6cd9"),
    "missing": Look("Read, but neither built nor imported", "magenta", "#fbe8f6", "#b5359a"),
    "unknown": Look("Built by code that is not loaded", "dim", "#eef0f4", "#737b8c"),
}

_MAX_RAILS = 16
# By whether the rail goes on below, and whether the row goes on to the left and to the right.
_JOINS = {
    (True, False, True): "├",
    (True, True, False): "┤",
    (True, True, True): "┼",
    (False, False, True): "╰",
    (False, True, False): "╯",
    (False, True, True): "┴",
}


def shown(text: str, keep: str = "") -> str:
    """Redact secrets and spell out control characters, except those in `keep`."""
    return printable(redact(text), keep)


def as_lines(lineage: Lineage) -> Iterator[list[tuple[str, str]]]:
    """Yield a terminal line for each node, as pieces of text with their styles."""
    rails = _rails(lineage)
    names = [shown(lineage.names.name_of(alias)) for alias in lineage.nodes]
    rails_width, name_width = max(map(len, rails), default=0), max(map(len, names), default=0)
    for place, node in enumerate(lineage.nodes.values()):
        style = LOOKS[node.state].terminal
        facts = list(_facts(node, lineage.branch))
        if node.inputs and not rails:
            facts.append(f"from {', '.join(map(lineage.names.name_of, node.inputs))}")
        left, _, right = (rails[place].ljust(rails_width) if rails else "").partition("●")
        description = shown("; ".join(facts))
        yield [
            (left, "dim"),
            ("◆" if node.is_model else "●", style),
            (right, "dim"),
            (f" {names[place]:{name_width}}  ", ""),
            (f"{node.state:13}" if description else node.state, style),
            (description, "dim"),
        ]


def _facts(node: Node, branch: str) -> Iterator[str]:
    if node.summary != node.state:
        yield node.summary
    if node.version and node.version.branch != branch:
        yield f"on {node.version.branch}"
    if node.version and node.version.transaction == "ROLLBACK":
        yield cause_of(node.version, None)
    if node.state in ("stale", "linked", "missing") or (node.obstacle and not node.failure):
        yield node.reason
    yield from node.warnings


def as_mermaid(lineage: Lineage) -> str:
    """Render the lineage as a Mermaid flowchart."""
    lines = ["flowchart LR"]
    for alias, node in lineage.nodes.items():
        name = shown(lineage.names.name_of(alias))
        # As numbered entities, no character can end the label or begin markup.
        label = re.sub(r"[^\w /.-]", lambda match: f"#{ord(match[0])};", name)
        box = f'(["{label}"])' if node.is_model else f'["{label}"]'
        lines.append(f"  {lineage.ids[alias]}{box}:::{node.state.replace(' ', '_')}")
    lines += [f"  {lineage.ids[a]} --> {lineage.ids[b]}" for a, b in lineage.edges]
    lines += [
        f"  classDef {state.replace(' ', '_')} fill:{look.fill},stroke:{look.line},color:#171a23"
        for state, look in LOOKS.items()
        if any(node.state == state for node in lineage.nodes.values())
    ]
    return "\n".join(lines)


def as_dot(lineage: Lineage) -> str:
    """Render the lineage in Graphviz's DOT language."""
    lines = ["digraph lineage {", "  rankdir=LR", "  node [style=filled, fontname=Helvetica]"]
    for alias, node in lineage.nodes.items():
        name = shown(lineage.names.name_of(alias))
        # Graphviz reads both backslash escapes and HTML's entities in a label.
        label = re.sub(r'["\\]', r"\\\g<0>", name).replace("&", "&amp;")
        look, shape = LOOKS[node.state], "ellipse" if node.is_model else "box"
        lines.append(
            f'  {lineage.ids[alias]} [label="{label}\\n{node.state}", shape={shape}, '
            f'fillcolor="{look.fill}", color="{look.line}"]'
        )
    lines += [f"  {lineage.ids[a]} -> {lineage.ids[b]}" for a, b in lineage.edges]
    return "\n".join([*lines, "}"])


def as_json(lineage: Lineage) -> dict[str, Any]:
    """Return the lineage as JSON values, with secrets redacted."""
    nodes = [
        {
            "alias": node.alias,
            "name": lineage.names.name_of(node.alias),
            "kind": node.kind,
            "version": node.version and node.version.number,
            "champion": node.champion and node.champion.number,
            "state": node.state,
            "reason": redact(node.reason),
            "warnings": node.warnings,
            "transform": node.transform,
            "inputs": node.inputs,
            "error": node.error and redact(node.error),
        }
        for node in lineage.nodes.values()
    ]
    return {
        "nodes": nodes,
        "problem": lineage.problem and redact(lineage.problem),
        "load_failures": [failure.as_json() for failure in lineage.load_failures],
    }


def _rails(lineage: Lineage) -> list[str]:
    """Draw each node's row of the vertical lines that run from a node to its last reader.

    The list is empty if too many would run side by side.
    """
    places = {alias: place for place, alias in enumerate(lineage.nodes)}
    ends = {a: max(map(places.__getitem__, b), default=0) for a, b in lineage.readers.items()}
    rails: dict[int, str] = {}
    rows, own = [], -1
    for place, node in enumerate(lineage.nodes.values()):
        joined = {column for column, source in rails.items() if source in node.inputs}
        rails = {column: source for column, source in rails.items() if ends[source] > place}
        # Right under the last node, this one would seem to be made from it.
        free = set(range(len(rails) + 2)) - {*rails, own}
        own = min(joined - rails.keys() or free)
        if own >= _MAX_RAILS:
            return []
        first, last = min({own, *joined}), max({own, *joined})
        row = ""
        for column in range(max([last, *rails]) + 1):
            if column == own:
                row += "●"
            elif column in joined:
                row += _JOINS[column in rails, column > first, column < last]
            else:
                row += "│" if column in rails else "─" if first < column < last else " "
            row += "─" if first <= column < last else " "
        if ends[node.alias] > place:
            rails[own] = node.alias
        rows.append(row)
    return rows
