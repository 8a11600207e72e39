"""`cupola ls`, `show`, `log` and `profiles`. None of them starts Spark or imports user code."""

from pathlib import Path
from typing import Annotated, Any

import typer

from cupola.catalog.entries import Version
from cupola.catalog.mirror import model_uri
from cupola.catalog.workspace import Workspace
from cupola.cli.common import (
    AsJson,
    Branches,
    Reference,
    Repo,
    find_version,
    in_words,
    output,
    print_json,
    print_table,
    size_of,
    when,
)
from cupola_profiles import Catalogue, Machine, on_machine

_LONGEST_CELL = 40


def list_all(repo: Repo = Path(), branch: Branches = None, json: AsJson = False) -> None:
    """List the datasets and models in the workspace."""
    workspace = Workspace.of_repository(repo, branch)
    heads = workspace.catalog.heads().values()
    current = [(h.version, h.champion and h.champion.number) for h in heads if h.version]
    if json:
        print_json([_facts(version) | {"champion": champion} for version, champion in current])
    elif not current:
        output.print(f"{workspace.path} is empty. Run `cupola build` or `cupola import`.")
    else:
        rows = [
            (v.alias, v.kind, v.number, champion, size_of(v), when(v)) for v, champion in current
        ]
        print_table(["alias", "kind", "version", "champion", "contents", "updated"], rows)


def show(
    alias: Reference,
    repo: Repo = Path(),
    branch: Branches = None,
    rows: Annotated[int, typer.Option(min=0, help="How many rows of a dataset to show.")] = 5,
) -> None:
    """Show where a dataset or model came from, and its first rows or its settings."""
    workspace = Workspace.of_repository(repo, branch)
    version = find_version(workspace, alias)
    output.print(f"{version}: {version.kind}, {size_of(version)}, {when(version)}", style="bold")
    facts: dict[str, object] = {}
    if version.job_id:
        job = workspace.catalog.job(version.job_id)
        facts = {
            "built by": job.transform,
            "because": job.reason,
            "from": ", ".join(map(str, job.inputs)),
            "profiles": ", ".join(job.profiles),
            "parameters": ", ".join(
                f"{k}={v}" for k, v in job.details.get("parameters", {}).items()
            ),
            "checks": ", ".join(
                f"{c['name']} {'passed' if c['passed'] else 'failed'}"
                for c in job.details.get("checks", ())
            ),
        }
    facts["files"] = workspace.catalog.folder(version)
    if version.kind == "model":
        record = workspace.catalog.run_record(version)
        facts |= {"mlflow": model_uri(workspace, version), **record.params}
        facts["metrics"] = in_words(record.last_metrics)
    for name, fact in facts.items():
        if fact:
            output.print(f"  {name:10} {fact}")
    if version.schema:
        output.print()
        _print_columns(workspace, version, rows)


def log(
    alias: Annotated[str | None, typer.Argument(help="All, if none is given.")] = None,
    repo: Repo = Path(),
    branch: Branches = None,
    json: AsJson = False,
) -> None:
    """List versions, newest first, each with its cause and its inputs."""
    catalog = Workspace.of_repository(repo, branch).catalog
    entries = []
    for version in reversed(catalog.history(alias)):
        job = catalog.job(version.job_id) if version.job_id else None
        imported = "imported" if version.transaction == "SNAPSHOT" else "appended"
        origin: dict[str, Any] = {
            "transform": job and job.transform,
            "reason": job.reason if job else imported,
            "inputs": [str(source) for source in job.inputs] if job else [],
        }
        if version.transaction == "ROLLBACK":
            origin["reason"] = f"rolled back to version {version.details['rolled_back_to']}"
        entries.append((version, origin))
    if json:
        print_json([_facts(version) | origin for version, origin in entries])
    else:
        rows = [
            (v, v.branch, when(v), size_of(v), o["reason"], ", ".join(o["inputs"]))
            for v, o in entries
        ]
        print_table(["version", "branch", "when", "contents", "reason", "from"], rows)


def profiles(
    names: Annotated[list[str] | None, typer.Argument(help="Profiles to combine.")] = None,
    repo: Repo = Path(),
) -> None:
    """List the Spark profiles, or show what a combination of them does on this machine."""
    catalogue = Catalogue(repo)
    if not names:
        rows = [
            (
                profile.name,
                " ".join(f"{key}={value}" for key, value in profile.settings.items())
                or f"not applied: {profile.not_applied}",
            )
            for profile in catalogue.profiles.values()
        ]
        print_table(["profile", "settings"], rows)
        return
    resolution = catalogue.resolve(names)
    asked = [(key, value, resolution.set_by[key]) for key, value in resolution.settings.items()]
    print_table(["setting", "value", "from"], asked)
    settings = on_machine(resolution, Machine.this())
    output.print()
    print_table(["on this machine", "value"], (settings.jvm | settings.session).items())
    for note in settings.notes:
        output.print(note, style="yellow")


def _facts(version: Version) -> dict[str, Any]:
    return {
        "alias": version.alias,
        "kind": version.kind,
        "version": version.number,
        "branch": version.branch,
        "rows": version.rows,
        "created": version.created,
    }


def _print_columns(workspace: Workspace, version: Version, rows: int) -> None:
    """A line per column, so that a wide table stays readable."""
    view = workspace.catalog.view(version)
    sample = view.head(rows).to_pydict() if rows else {}
    lines = [
        (name, kind, ", ".join(_cell(value) for value in sample.get(name, ())))
        for name, kind in view.schema.types.items()
    ]
    print_table(["column", "type", "first rows"], lines)


def _cell(value: object) -> str:
    text = "null" if value is None else repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…"
