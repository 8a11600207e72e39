"""The `cupola` command."""

import sys

import typer

from cupola.cli import building, deploying, inspecting, scoring, seeing, transferring
from cupola.cli.common import errors
from cupola.core.errors import CupolaError

app = typer.Typer(
    help="Run a Foundry-style transforms repository on a laptop or a Spark cluster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(building.build)
app.command()(building.check)
app.command()(scoring.score)
app.command()(deploying.promote)
app.command()(deploying.rollback)
app.command("ls")(inspecting.list_all)
app.command()(inspecting.show)
app.command()(inspecting.log)
app.command()(seeing.graph)
app.command()(seeing.report)
app.command()(seeing.ui)
app.command()(inspecting.profiles)
app.command("import")(transferring.import_file)
app.command("export")(transferring.export_file)


def main() -> None:
    try:
        app(prog_name="cupola")
    except (CupolaError, OSError) as error:
        errors.print("Error: ", style="bold red", end="")
        errors.print(str(error))
        sys.exit(1)
