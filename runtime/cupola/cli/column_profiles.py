"""Prints the profiles of a dataset's columns, as a table or for JSON."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from cupola.catalog.formatting import clipped
from cupola.cli.console import output, print_table
from cupola.data.display import cell_texts, json_rows
from cupola.data.profiling import ColumnProfile, Profile

_BARS = "▁▂▃▄▅▆▇█"
_TYPE_LENGTH, _EXTREME_LENGTH, _COMMON_LENGTH = 24, 19, 12


def print_profile(profile: Profile, types: Mapping[str, str], all_rows: int) -> None:
    """Print a line for each column, so that a wide table stays readable."""
    if profile.is_sampled:
        output.print(
            f"These figures are of a sample: {profile.rows:,} of {all_rows:,} rows. For all rows, "
            "use SUMMARIZE in `cupola sql`.",
            style="yellow",
        )
    lines = [
        (
            name,
            clipped(kind, _TYPE_LENGTH) if output.is_terminal else kind,
            *_cells(profile.columns.get(name), profile),
        )
        for name, kind in types.items()
    ]
    print_table(["column", "type", "nulls", "distinct", "min", "max", "values"], lines)


def profile_as_json(profile: Profile) -> dict[str, Any]:
    """Return a profile as `cupola show --json` prints it."""
    columns = {}
    for name, column in profile.columns.items():
        facts: dict[str, Any] = {"nulls": column.nulls, "non_finite": column.non_finite}
        columns[name] = known = facts | {"distinct": column.distinct, "histogram": column.histogram}
        if column.extremes is not None:
            suffix = "_length" if column.is_of_lengths else ""
            ends = {f"min{suffix}": column.extremes[:1], f"max{suffix}": column.extremes[1:]}
            known |= json_rows(pa.table(ends))[0]
        if column.commonest is not None:
            known["commonest"] = json_rows(column.commonest.rename_columns(["value", "count"]))
    return {"rows": profile.rows, "is_sampled": profile.is_sampled, "columns": columns}


def _cells(column: ColumnProfile | None, profile: Profile) -> list[str]:
    if not column:
        return ["", "", "", "", "only Spark reads it"]
    nulls = _share(column.nulls, profile.rows) if profile.is_sampled else f"{column.nulls:,}"
    at_least = "≥" if profile.is_sampled else ""
    distinct = "" if column.distinct is None else f"{at_least}{column.distinct:,}"
    tallest = max(column.histogram, default=0)
    bars = (_BARS[(n * len(_BARS) - 1) // tallest] if n else " " for n in column.histogram)
    values = ["".join(bars)]
    if column.commonest is not None:
        texts = cell_texts(column.commonest["values"], _COMMON_LENGTH)
        shares = (_share(n, profile.rows) for n in column.commonest["counts"].to_pylist())
        values += map("{} {}".format, texts, shares)
    if column.non_finite:
        values.append(f"NaN or infinite {_share(column.non_finite, profile.rows)}")
    return [nulls, distinct, *_extremes(column), ", ".join(filter(None, values))]


def _extremes(column: ColumnProfile) -> list[str]:
    if (ends := column.extremes) is None:
        return ["", ""]
    if column.is_of_lengths:
        return [f"length {length:,}" for length in ends.to_pylist()]
    if pa.types.is_floating(ends.type):
        return [f"{end:.6g}" for end in ends.to_pylist()]
    if pa.types.is_timestamp(ends.type):
        return [text.partition("+")[0].partition(".")[0] for text in cell_texts(ends)]
    return cell_texts(ends, None if pa.types.is_primitive(ends.type) else _EXTREME_LENGTH)


def _share(count: int, rows: int) -> str:
    """Format a share, which is 0% or 100% only if it is exactly so."""
    text = f"{count / rows:.0%}"
    return {"0%": "<1%", "100%": ">99%"}.get(text, text) if 0 < count < rows else text
