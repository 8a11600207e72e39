"""Defines `cupola preview`."""

import re
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from textwrap import indent
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from cupola.cli.console import AsJson, Branches, Repo, errors, output, print_json
from cupola.cli.job_options import Master, Params, parse_params
from cupola.cli.project import CommandProject
from cupola.cli.rows import print_rows
from cupola.core.errors import CupolaError
from cupola.core.tracebacks import describe_error
from cupola.engine.execution.preview.options import EVERY_INPUT, all_of
from cupola.engine.execution.preview.results import PreviewResult
from cupola.engine.planning.selection import with_absolute_files
from cupola.project import previewing
from cupola.project.listener import BuildListener
from cupola.project.project import Project

# An alias or an argument, then one colon, since two are a cast.
_NAMED_FILTER = re.compile(r"\s*(/[^:]*?|`[^`]+`|[\w./~-]+)\s*:(?!:)(.*)", re.DOTALL)
_MARGIN = " " * 8


def preview(
    target: Annotated[
        str, typer.Argument(help="An output, a transform's name, or the path of its file.")
    ],
    repo: Repo = Path(),
    sample: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[INPUT=]N",
            help="Read the first N rows, or all, of every input or of one; repeat it. By default "
            "the largest is cut to 10,000 rows, and others are whole up to a million.",
        ),
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[INPUT:] CONDITION",
            help="Filter one input, or each that has the columns, in DuckDB's SQL; repeat it.",
        ),
    ] = None,
    rows: Annotated[int, typer.Option(min=0, help="How many rows of each output to show.")] = 10,
    full_run: Annotated[
        bool, typer.Option("--full-run", help="Run an incremental transform as if never built.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Repeat it on each save.")] = False,
    master: Master = None,
    branch: Branches = None,
    param: Params = None,
    json: AsJson = False,
) -> None:
    """Run one transform on samples of its inputs, show the result, and commit nothing.

    For example: cupola preview src/shop/totals.py --where "orders: country = 'FR'" --watch
    """
    params = parse_params(param)
    # Each round of a watch imports the user's code in a new process.
    project = (Project if watch else CommandProject)(repo, branch)
    run = partial(
        project.preview,
        with_absolute_files([target])[0],  # Now, since an editor's save may remove it for a moment.
        sample=_limits(sample or []),
        where=_filters(where or []),
        check=False,
        rows=rows,
        full_run=full_run,
        params=params,
        master=master,
        listener=_Printer(errors if json else output),
    )

    def show() -> PreviewResult:
        began = time.monotonic()
        result: PreviewResult = run()
        if json:
            print_json(result.as_json())
        else:
            _print_result(result, time.monotonic() - began)
        return result

    def show_and_go_on() -> list[str]:
        try:
            result = show()
        except (CupolaError, OSError) as error:
            errors.print(Text.assemble(("Error: ", "bold red"), describe_error(error)))
            return []
        print(end="", flush=True)
        return [file for each in (*result.upstream, result) for file in each.files_read]

    if watch:
        from cupola.cli.watch import Watcher

        Watcher(repo.resolve()).repeat(show_and_go_on)
    if show().has_failed:
        raise typer.Exit(1)


def _limits(given: list[str]) -> dict[str, previewing.Limit]:
    limits: dict[str, previewing.Limit] = {}
    for name, _, text in (each.rpartition("=") for each in given):
        if text != "all" and not text.isdecimal():
            raise typer.BadParameter("Write N, all, INPUT=N or INPUT=all.", param_hint="--sample")
        limits[name.strip("`")] = "all" if text == "all" else int(text)
    return limits


def _filters(given: list[str]) -> dict[str, str]:
    conditions = defaultdict(list)
    for text in given:
        named = _NAMED_FILTER.fullmatch(text)
        name, condition = named.groups() if named else (EVERY_INPUT, text)
        conditions[name.strip("`")].append(condition.strip())
    return {name: str(all_of(texts)) for name, texts in conditions.items()}


class _Printer(BuildListener):
    """Prints what the transform prints, as it runs."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def started(self, outputs: list[str], reason: str) -> None:
        self._console.print(f"running {', '.join(outputs)} ({reason})", style="dim")

    def printed(self, line: str) -> None:
        self._console.print(f"{_MARGIN}{line}")


def _print_result(result: PreviewResult, seconds: float) -> None:
    for alias, written in result.outputs.items():
        output.print(Text.assemble("\n", (alias, "bold"), f": {written}"))
        if written.rows is not None:
            print_rows(written.rows, written.schema)
        for line in written.details():
            output.print(line)
    output.print()
    for run in result.upstream:
        _print_facts(run)
        for alias, written in run.outputs.items():
            _print_line("unbuilt", f"{alias} was previewed first: {written}", "yellow")
    _print_facts(result)
    if result.error:
        _print_line("failed", result.error, "red")
    verb = "Failed" if result.has_failed else "Previewed"
    scope = "on samples, so counts and checks may differ in a build"
    output.print(
        f"\n{verb} in {seconds:.1f} s{f', {scope}' if result.is_sampled else ''}. "
        "Nothing was committed.",
        style="bold red" if result.has_failed else "bold",
    )


def _print_facts(run: PreviewResult) -> None:
    for sample in run.inputs:
        _print_line("input", f"{sample.reference}: {sample}", "" if sample.is_whole else "yellow")
    if run.mode:
        _print_line("mode", run.mode)
    for note in run.notes:
        _print_line("note", note, "yellow")
    for check in run.checks:
        style = "green" if check.passed else "red" if check.stops_a_build else "yellow"
        warns = "" if check.passed or check.stops_a_build else " It only warns."
        _print_line("check", f"{check}{warns}\n{indent(check.evidence, '  ')}".rstrip(), style)


def _print_line(label: str, text: str, style: str = "") -> None:
    output.print(Text.assemble((f"{label:8}", "dim"), (indent(text, _MARGIN).lstrip(), style)))
