"""Defines `cupola ls`, `show`, `log` and `profiles`, which need neither Spark nor user code."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from cupola.catalog.catalog import Catalog, check_present
from cupola.catalog.details import JobDetails
from cupola.catalog.formatting import cause_of, in_words, size_of, when
from cupola.catalog.records import JobRecord, Version
from cupola.cli.console import (
    AsJson,
    Branches,
    Reference,
    Repo,
    errors,
    output,
    print_json,
    print_table,
)
from cupola.cli.rows import print_rows
from cupola.core.redaction import redact_settings, remember_secrets
from cupola.core.terminal import printable
from cupola.links.replaced_files import reading_unreplaced
from cupola.mlflow_sync import model_uri
from cupola.project.references import empty_branch_note, look_up
from cupola.workspace import Workspace
from cupola_profiles import Machine, ProfileRegistry, on_machine

_MAX_COLUMNS_OF_ROWS = 50


def workspace_to_read(repo: Path, branches: list[str] | None) -> Workspace:
    """Open the workspace, with a warning if all that it shows will come from another branch."""
    workspace = Workspace.of_repository(repo, branches)
    if note := empty_branch_note(workspace, workspace.catalog.branches[0]):
        errors.print(note, style="yellow")
    return workspace


def list_all(repo: Repo = Path(), branch: Branches = None, json: AsJson = False) -> None:
    """List the datasets and models in the workspace."""
    workspace = workspace_to_read(repo, branch)
    heads = workspace.catalog.heads().values()
    current = [(h.version, h.champion and h.champion.number) for h in heads if h.version]
    if json:
        print_json([_facts(version) | {"champion": champion} for version, champion in current])
    elif not current:
        output.print(f"{workspace.path} is empty. Run `cupola build` or `cupola import`.")
    else:
        rows = [
            (workspace.names.name_of(v.alias), v.kind, v.number, champion, size_of(v), when(v))
            for v, champion in current
        ]
        print_table(["alias", "kind", "version", "champion", "contents", "updated"], rows)


def show(
    alias: Reference,
    repo: Repo = Path(),
    branch: Branches = None,
    rows: Annotated[int, typer.Option(min=0, help="How many rows of a dataset to show.")] = 5,
    no_profile: Annotated[
        bool, typer.Option("--no-profile", help="List the columns without reading their values.")
    ] = False,
    json: AsJson = False,
) -> None:
    """Show where a dataset or model came from, and its columns and first rows, or its settings."""
    workspace = workspace_to_read(repo, branch)
    catalog, version = workspace.catalog, look_up(repo.expanduser().resolve(), workspace, alias)
    job = catalog.job(version.job_id) if version.job_id else None
    details = job.metadata if job else JobDetails()
    parameters = details.parameters
    remember_secrets(parameters)  # Earlier releases stored them in clear.
    facts: dict[str, Any] = _origin(version, job) | {
        "profiles": job.profiles if job else [],
        "parameters": redact_settings(parameters),
        "checks": {c["name"]: "passed" if c["passed"] else "failed" for c in details.checks},
        "notes": list(details.notes),
        "files": link["uri"] if (link := version.metadata.link) else _location_of(catalog, version),
    }
    if version.kind == "model":
        record = catalog.run_record(version)
        facts |= {"mlflow": model_uri(workspace, version), "settings": record.params}
        facts["metrics"] = dict(version.metadata.metrics)
    types = version.schema.types if version.schema else {}
    sample = profile = None
    if types and (rows or not no_profile):
        from cupola.cli.column_profiles import print_profile, profile_as_json
        from cupola.data.profiling import profile_columns

        with reading_unreplaced(catalog, [version]):
            view = catalog.view(version)
            sample = view.sample(rows) if rows else None
            profile = None if no_profile else profile_columns(view)
    if json:
        facts |= {"columns": types, "first_rows": {} if sample is None else sample.to_pydict()}
        print_json(_facts(version) | facts | {"profile": profile and profile_as_json(profile)})
        return
    facts["git"] = version.git_commit
    readable = workspace.names.readable
    title = f"{readable(str(version))}: {version.kind}, {size_of(version)}, {when(version)}"
    output.print(title, style="bold")
    facts |= {"reason": readable(facts["reason"]), "inputs": [*map(readable, facts["inputs"])]}
    for name, fact in [*facts.items(), *facts.get("settings", {}).items()]:
        if fact and name != "settings":
            text = (
                in_words(fact) if name == "metrics" and isinstance(fact, dict) else _one_line(fact)
            )
            output.print(printable(f"  {name:16} {text}"))
    if types:
        output.print()
        if profile:
            print_profile(profile, types, version.rows or 0)
        else:
            print_table(["column", "type"], types.items())
    if sample:
        output.print()
        print_rows(sample.select(range(min(sample.num_columns, _MAX_COLUMNS_OF_ROWS))))
        if (more := sample.num_columns - _MAX_COLUMNS_OF_ROWS) > 0:
            output.print(f"and {more:,} more columns, which --json gives", style="dim")


def log(
    alias: Annotated[str | None, typer.Argument(help="All, if none is given.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only the newest so many.")] = None,
    repo: Repo = Path(),
    branch: Branches = None,
    json: AsJson = False,
) -> None:
    """List versions, newest first, each with its cause and its inputs."""
    workspace = workspace_to_read(repo, branch)
    versions = workspace.catalog.history(alias and workspace.names.path_of(alias))[::-1][:limit]
    jobs = workspace.catalog.jobs(version.job_id for version in versions)
    entries = [(version, _origin(version, jobs.get(version.job_id))) for version in versions]
    removed = {(h.resource_id, h.branch): h.version_id for h in workspace.catalog.removed_heads()}
    gone = {v.id for v in versions if v.id <= (removed.get((v.resource_id, v.branch)) or 0)}
    if json:
        print_json([_facts(v) | origin | {"removed": v.id in gone} for v, origin in entries])
        return
    readable = workspace.names.readable
    rows = [
        (
            readable(str(v)),
            v.branch,
            when(v),
            "expired" if v.expired else "removed" if v.id in gone else size_of(v),
            readable(o["reason"]),
            readable(", ".join(o["inputs"])),
            v.git_commit,
        )
        for v, o in entries
    ]
    headings = ["version", "branch", "when", "contents", "reason", "from"]
    headings += ["git"] if any(version.metadata.git for version in versions) else []
    print_table(headings, (row[: len(headings)] for row in rows))


def profiles(
    names: Annotated[list[str] | None, typer.Argument(help="Profiles to combine.")] = None,
    repo: Repo = Path(),
    json: AsJson = False,
) -> None:
    """List the Spark profiles, or show what a combination of them does on this machine."""
    registry = ProfileRegistry(repo)
    if not names:
        known = [
            replace(p, settings=redact_settings(p.settings)) for p in registry.profiles.values()
        ]
        if json:
            print_json(list(map(vars, known)))
            return
        rows = [(p.name, _one_line(p.settings) or f"not applied: {p.not_applied}") for p in known]
        print_table(["profile", "settings"], rows)
        return
    resolution = registry.resolve(names)
    settings = on_machine(resolution, Machine.this())
    requested = redact_settings(resolution.settings)
    here = redact_settings(settings.jvm | settings.session)
    if json:
        print_json({"asked": requested, "on_this_machine": here, "notes": settings.notes})
        return
    sources = [(key, value, resolution.set_by[key]) for key, value in requested.items()]
    print_table(["setting", "value", "from"], sources)
    output.print()
    print_table(["on this machine", "value"], here.items())
    for note in settings.notes:
        output.print(note, style="yellow")


def _location_of(catalog: Catalog, version: Version) -> str:
    check_present(version)
    return catalog.storage.location(version.folder)


def _facts(version: Version) -> dict[str, Any]:
    return {
        "alias": version.alias,
        "kind": version.kind,
        "version": version.number,
        "branch": version.branch,
        "rows": version.rows,
        "created": version.created,
        "expired": version.expired,
        "git": version.metadata.git,
    }


def _origin(version: Version, job: JobRecord | None) -> dict[str, Any]:
    return {
        "transform": job and job.transform,
        "reason": cause_of(version, job.reason if job else None),
        "inputs": [str(source) for source in job.inputs] if job else [],
    }


def _one_line(fact: object) -> str:
    if isinstance(fact, dict):
        return ", ".join(f"{key}={value}" for key, value in fact.items())
    return ", ".join(fact) if isinstance(fact, list) else str(fact)
