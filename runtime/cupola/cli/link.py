"""Defines `cupola link` and `cupola unlink`."""

from pathlib import Path
from typing import Annotated

import typer

from cupola.catalog.formatting import size_of
from cupola.cli.console import AsJson, Repo, errors, output, print_json, print_table
from cupola.cli.project import CommandProject
from cupola.links.settings import Link


def link(
    alias: Annotated[
        str | None, typer.Argument(help="The dataset's path.", show_default=False)
    ] = None,
    uri: Annotated[
        str | None,
        typer.Argument(
            help="A Delta or Parquet path or URI, an Iceberg .metadata.json file, or "
            "iceberg://CATALOG/NAMESPACE.TABLE.",
            show_default=False,
        ),
    ] = None,
    publish: Annotated[
        bool, typer.Option("--publish", help="Copy the dataset to the table after each build.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Let --publish replace what others wrote there.")
    ] = False,
    repo: Repo = Path(),
    json: AsJson = False,
) -> None:
    """Read a dataset from an outside Delta, Iceberg or Parquet table, or publish one there.

    With no arguments, it lists the links. For example: cupola link /shop/orders s3://lake/orders
    """
    project = CommandProject(repo)
    if alias is None and not publish and not overwrite:
        _print_links(project.links(), json)
        return
    if alias is None or uri is None:
        raise typer.BadParameter("Give an alias and a table, or nothing to list the links.")
    done = project.link(alias, uri, publish=publish, overwrite=overwrite)
    for note in done.notes:
        errors.print(note, style="yellow")
    if json:
        print_json(vars(done.link) | {"version": done.version and done.version.number})
    elif publish:
        now = f" It {done.change}." if done.change else ""
        output.print(f"Each build on master publishes {done.link.alias} to {done.link.uri}.{now}")
    elif done.version:
        output.print(f"{done.version} ({size_of(done.version)}) is read from {done.link.uri}.")


def unlink(
    alias: Annotated[str, typer.Argument(help="The dataset's path.")], repo: Repo = Path()
) -> None:
    """Stop following or publishing to an outside table, which is left as it is."""
    removed = CommandProject(repo).unlink(alias)
    if removed.publish:
        output.print(f"{removed.alias} is no longer published to {removed.uri}.")
    else:
        output.print(f"{removed.alias} no longer follows {removed.uri}, and stays at its version.")


def _print_links(links: list[Link], json: bool) -> None:
    if json:
        print_json({"links": list(map(vars, links))})
    elif links:
        rows = [
            (each.alias, _use_of(each), each.uri, "cupola.toml" if each.is_in_toml else "workspace")
            for each in links
        ]
        print_table(["alias", "use", "table", "kept in"], rows)
    else:
        output.print("There are no links. Make one with: cupola link ALIAS URI")


def _use_of(link: Link) -> str:
    return "publish, overwrite" if link.overwrite else "publish" if link.publish else "input"
