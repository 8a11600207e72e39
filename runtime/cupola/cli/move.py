"""Defines `cupola move`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from cupola.catalog.database import URL_VARIABLE
from cupola.catalog.formatting import counted
from cupola.cli.console import AsJson, Repo, errors, output, print_json
from cupola.cli.project import CommandProject
from cupola.core.redaction import HIDDEN
from cupola.data.storage import STORAGE_VARIABLE


def move(
    storage: Annotated[
        str | None, typer.Option(metavar="URI", help="Where the files go, as s3://BUCKET/PREFIX.")
    ] = None,
    catalog: Annotated[
        str | None,
        typer.Option(metavar="URL", help="An empty database, as postgresql://USER@HOST/DATABASE."),
    ] = None,
    take_over: Annotated[
        bool,
        typer.Option("--take-over", help="Make this copy of a catalog the owner of its storage."),
    ] = False,
    repo: Repo = Path(),
    json: AsJson = False,
) -> None:
    """Move the workspace to a bucket, to PostgreSQL, or to both.

    It verifies every file and row, and deletes nothing. If it is interrupted, run it again.
    """
    result = CommandProject(repo).move(
        storage=storage,
        catalog_url=catalog,
        take_over=take_over,
        on_wait=lambda: errors.print("Waiting for running writers to finish."),
    )
    if json:
        print_json(vars(result))
        return
    rows = f", and copied {counted(result.rows, 'row')} of the catalog" if result.rows else ""
    output.print(
        f"Verified {counted(result.files, 'file')} ({decimal(result.size)}), of which "
        f"{result.copied_files:,} had to be copied{rows}.",
        style="green",
    )
    output.print("From now on, use these settings on every machine:")
    url = result.catalog and result.catalog.replace(f":{HIDDEN}@", "@")  # So it can be pasted.
    for name, value in {STORAGE_VARIABLE: result.storage, URL_VARIABLE: url}.items():
        output.print(f"  export {name}='{value}'" if value else f"  unset {name}", soft_wrap=True)
    if url != result.catalog:
        output.print("Put the database's password in PGPASSWORD or ~/.pgpass.")
    if result.old_files:
        output.print(f"The old files stay in {result.old_files}, and are no longer used.")
    output.print(
        "MLflow's store, the logs, the build records and any tuning journals stay where they are. "
        "To share MLflow, set MLFLOW_TRACKING_URI: the next build registers every kept model there."
    )
