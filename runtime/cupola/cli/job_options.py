"""Defines the options of the commands that run jobs."""

from typing import Annotated

import typer

Master = Annotated[
    str | None,
    typer.Option(
        help="A Spark master URL, or sc://HOST:PORT for Spark Connect. By default, "
        "SPARK_REMOTE or else local."
    ),
]
Params = Annotated[
    list[str] | None,
    typer.Option("--param", metavar="NAME=VALUE", help="Set a parameter; repeat it."),
]


def parse_params(pairs: list[str] | None) -> dict[str, str]:
    """Return the values that `--param` gives, by name."""
    if not all("=" in pair for pair in pairs or ()):
        raise typer.BadParameter("Write it as NAME=VALUE.", param_hint="--param")
    return dict(pair.partition("=")[::2] for pair in pairs or ())
