"""Assembles the `cupola` command, which parses arguments, calls `Project` and prints."""

import os
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from io import TextIOWrapper
from typing import Annotated, Any

import typer

import cupola
from cupola.cli import (
    adopt,
    build,
    diff,
    gc,
    import_export,
    inspect,
    link,
    move,
    new,
    preview,
    promote,
    remove,
    report,
    score,
    session,
    sql,
)
from cupola.cli.console import errors
from cupola.core.errors import CupolaError
from cupola.core.redaction import remember_secrets
from cupola.core.terminal import PrintableStream
from cupola.core.tracebacks import describe_error

app = typer.Typer(
    help="Run a Foundry-style transforms repository on a laptop or a Spark cluster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown" if sys.stdout.isatty() else None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"cupola {cupola.__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="Show the traceback if the command fails.")
    ] = False,
) -> None:
    context.ensure_object(dict)["debug"] = debug


def _add(panel: str, commands: dict[str, Callable[..., None]]) -> None:
    for name, command in commands.items():
        summary = " ".join(str(command.__doc__).partition("\n\n")[0].split())
        app.command(name, short_help=summary, rich_help_panel=panel)(command)


_add("Build", {"new": new.new, "build": build.build, "check": build.check})
_add("Build", {"preview": preview.preview})
_add(
    "Data in and out",
    {
        "import": import_export.import_file,
        "adopt": adopt.adopt,
        "export": import_export.export_file,
        "score": score.score,
        "link": link.link,
        "unlink": link.unlink,
    },
)
_add("Look", {"ls": inspect.list_all, "show": inspect.show, "log": inspect.log})
_add("Look", {"sql": sql.sql, "diff": diff.diff})
_add("Look", {"graph": report.graph, "report": report.report, "ui": report.ui})
_add("Look", {"profiles": inspect.profiles})
_add("Manage", {"promote": promote.promote, "rollback": promote.rollback, "gc": gc.gc})
_add("Manage", {"rm": remove.remove, "move": move.move, "session": session.session})


def run() -> None:
    """Run the command in `sys.argv`, and report an expected failure with exit status 1."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    remember_secrets(os.environ)
    # These catch what the user's modules and the libraries print in this process.
    stdout: Any = PrintableStream(sys.stdout)
    stderr: Any = PrintableStream(sys.stderr)
    options = {"debug": False}
    # People add --debug to the end of the command that has just failed.
    arguments = sorted(sys.argv[1:], key=lambda argument: argument != "--debug")
    try:
        with redirect_stdout(stdout), redirect_stderr(stderr):
            app(arguments, prog_name="cupola", obj=options)
    except (CupolaError, OSError) as error:
        if options["debug"]:
            errors.print(traceback.format_exc())
        errors.print("Error: ", style="bold red", end="")
        errors.print(describe_error(error))
        sys.exit(1)
