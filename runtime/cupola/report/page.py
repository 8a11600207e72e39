"""Writes the report, which is one HTML file that holds all it needs."""

import math
import re
from base64 import b64encode
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from hashlib import sha256
from importlib.resources import files
from itertools import takewhile
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from cupola.catalog import formatting
from cupola.core.atomic import write_durably
from cupola.core.errors import CupolaError
from cupola.core.redaction import redact_setting
from cupola.engine.discovery.load_failures import describe_load_failures
from cupola.report.catalog_summary import MAX_VERSIONS, CatalogSummary
from cupola.report.diagrams import LOOKS, shown
from cupola.report.layout import BOX_HEIGHT, lay_out
from cupola.report.lineage import Lineage, read_lineage
from cupola.report.sections import Sections
from cupola.report.timelines import timeline_of
from cupola.workspace import Workspace

_MAX_LABEL_LENGTH = 28
_MAX_MESSAGE_LENGTH = 4000


def write_report(repository: Path, workspace: Workspace, file: Path | None, rows: int) -> Lineage:
    """Write the report atomically, by default to `default_file`, and return its lineage."""
    if file and (file.is_dir() or file.suffix.lower() not in (".html", ".htm")):
        raise CupolaError(f"{file} is not a name for a page. Give a file such as report.html.")
    summary = CatalogSummary(workspace)
    lineage = read_lineage(repository, summary)
    page = _render(repository.name, lineage, summary, rows)
    if not file:
        workspace.folder("data")  # So that a new workspace is hidden from Git.
        file = default_file(workspace)
    try:
        write_durably(file, page)
    except OSError as error:
        raise CupolaError(f"Cannot write {file}: {error.strerror}. Give another path.") from error
    return lineage


def default_file(workspace: Workspace) -> Path:
    """Return the path of `report.html` in the workspace."""
    return workspace.path / "report.html"


def _render(title: str, lineage: Lineage, summary: CatalogSummary, rows: int) -> str:
    labels = _labels({alias: lineage.names.name_of(alias) for alias in lineage.nodes})
    widths = [7.6 * len(label) for label in labels.values()]
    widths += [5.8 * len(node.summary) for node in lineage.nodes.values()]
    box_width = 50 + round(max([100, *widths]))
    style = _asset("page.css") + _asset("figures.css")
    script = _asset("page.js")
    environment = _environment()
    environment.globals.update(
        lineage=lineage,
        labels=labels,
        name_of=lineage.names.name_of,
        readable=lineage.names.readable,
        unloaded=describe_load_failures(lineage.load_failures),
        looks=LOOKS,
        rows=rows,
        max_versions=MAX_VERSIONS,
        layout=lay_out({alias: node.inputs for alias, node in lineage.nodes.items()}, box_width),
        box_height=BOX_HEIGHT,
    )
    return environment.get_template("page.html").render(
        title=title,
        written=datetime.now(UTC),
        states=Counter(node.state for node in lineage.nodes.values()),
        sections=list(Sections(lineage, summary, rows)),
        timelines=list(map(timeline_of, summary.builds)),
        build_count=summary.build_count,
        style=Markup(style),
        script=Markup(script),
        policy=(
            f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
            "img-src data:; base-uri 'none'; form-action 'none'"
        ),
    )


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("cupola.report"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        counted=formatting.counted,
        local_time=_local_time,
        number=formatting.number,
        size_of=formatting.size_of,
        clipped=_clipped,
        message=_message,
        setting=_setting,
        rounded=_rounded,
        percent=lambda fraction: "n/a" if math.isnan(fraction) else f"{fraction:.1%}",
        duration=_duration,
        slug=lambda state: state.replace(" ", "-"),
    )
    return environment


def _as_text(value: object) -> object:
    """Redact a value that a template prints, before it is escaped."""
    return value if isinstance(value, Markup | int | float) else shown(str(value), keep="\n\t")


def _clipped(value: object, longest: int = 60) -> str:
    """Redact a value and then cut it, since a cut URL no longer looks as if it had credentials."""
    return formatting.clipped(shown(str(value)), longest)


def _message(text: str) -> str:
    """Redact a message and cut a long one in the middle, as a traceback's end names the error."""
    text, half = shown(text, keep="\n\t"), _MAX_MESSAGE_LENGTH // 2
    if len(text) <= _MAX_MESSAGE_LENGTH:
        return text
    return f"{text[:half]}\n… {len(text) - 2 * half:,} characters left out …\n{text[-half:]}"


def _setting(value: object, name: str) -> str:
    return _clipped(redact_setting(name, value), 300)


def _rounded(setting: str) -> str:
    """Shorten a number with more digits than anyone types, as a search draws them."""
    return (
        formatting.number(float(setting))
        if re.fullmatch(r"-?\d+\.\d{10,}(e-?\d+)?", setting)
        else setting
    )


def _local_time(time: datetime | str) -> str:
    """Format a time with its zone, since the page may be read in another."""
    return f"{datetime.fromisoformat(str(time)).astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds >= 0.1 else f"{seconds * 1000:.0f} ms"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _labels(names: Mapping[str, str]) -> dict[str, str]:
    """Shorten names by the folder that all share, then from the left, where they differ least."""
    paths = {alias: shown(name).split("/") for alias, name in names.items()}
    folders = zip(*(path[:-1] for path in paths.values()), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, folders)))
    labels = {a: "/".join(path[shared:]) or shown(names[a]) for a, path in paths.items()}
    return {
        a: formatting.clipped(text[::-1], _MAX_LABEL_LENGTH)[::-1] for a, text in labels.items()
    }


def _asset(name: str) -> str:
    return (files("cupola.report") / "templates" / name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
