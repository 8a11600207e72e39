"""The `cupola` command."""

import sys
from collections.abc import Callable
from io import TextIOWrapper

import typer

from cupola.catalog.wording import printable
from cupola.cli import (
    building,
    cleaning,
    deploying,
    inspecting,
    scoring,
    seeing,
    starting,
    transferring,
)
from cupola.cli.common import errors
from cupola.core.errors import CupolaError
from cupola.core.failures import describe

app = typer.Typer(
    help="Run a Foundry-style transforms repository on a laptop or a Spark cluster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown" if sys.stdout.isatty() else None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _add(panel: str, commands: dict[str, Callable[..., None]]) -> None:
    for name, command in commands.items():
        summary = " ".join(str(command.__doc__).partition("\n\n")[0].split())
        app.command(name, short_help=summary, rich_help_panel=panel)(command)


_add("Build", {"new": starting.new, "build": building.build, "check": building.check})
_add(
    "Data in and out",
    {
        "import": transferring.import_file,
        "export": transferring.export_file,
        "score": scoring.score,
    },
)
_add("Look", {"ls": inspecting.list_all, "show": inspecting.show, "log": inspecting.log})
_add("Look", {"graph": seeing.graph, "report": seeing.report, "ui": seeing.ui})
_add("Look", {"profiles": inspecting.profiles})
_add("Manage", {"promote": deploying.promote, "rollback": deploying.rollback, "gc": cleaning.gc})


def run() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="cupola")
    except (CupolaError, OSError) as error:
        errors.print("Error: ", style="bold red", end="")
        errors.print(printable(describe(error), keep="\n\t"))
        sys.exit(1)
