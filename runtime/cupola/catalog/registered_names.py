"""Decides the names that models have in MLflow's registry."""

import re
from collections import defaultdict
from dataclasses import replace
from hashlib import sha256

from sqlalchemy import select

from cupola.catalog.catalog import Catalog, read_versions
from cupola.catalog.records import BRANCH, Staged, Version
from cupola.catalog.removed_heads import IS_REMOVED
from cupola.catalog.tables import heads, resources
from cupola.core.errors import CupolaError


def with_registered_name(staged: Staged, name: str | None) -> Staged:
    """Record a chosen name with a new version, so that every process registers it alike."""
    if name is None:
        return staged
    from palantir_models.transforms import check_registered_name

    check_registered_name(name)
    return replace(staged, metadata=replace(staged.metadata, registered_name=name))


class RegisteredNames:
    """Gives each model the name that was last chosen for it, or else one made from its path."""

    def __init__(self, catalog: Catalog) -> None:
        self._versions: dict[str, list[Version]] = defaultdict(list)
        with catalog.database.reading() as connection:
            for version in read_versions(connection, resources.c.kind == "model"):
                self._versions[version.resource_id].append(version)
            in_use = set(connection.scalars(select(heads.c.resource_id).where(~IS_REMOVED)))
        self._holders: dict[str, Version] = {}
        choices = [
            self._last_choice(each[0], BRANCH) or each[0]
            for resource, each in self._versions.items()
            if resource in in_use  # A model that was removed leaves its name to another.
        ]
        for choice in sorted(choices, key=lambda version: version.id):
            self._holders.setdefault(self._name(choice, BRANCH), choice)

    def versions(self, model: Version) -> list[Version]:
        """Return all versions of a model, on every branch, oldest first."""
        return self._versions[model.resource_id]

    def on_branch(self, model: Version, branch: str) -> str:
        """Return the name. Two models cannot share one, since it has only one champion."""
        holder = self._holders.get(name := self._name(model, BRANCH))
        if holder and holder.resource_id != model.resource_id:
            raise CupolaError(
                f"{holder.alias} is registered as {name!r} already. "
                f"Choose another registered_name for {model.alias}."
            )
        return self._name(model, branch)

    def former(self, model: Version) -> set[str]:
        """Return the other names that it may have had on master."""
        chosen = {version.metadata.registered_name for version in self.versions(model)}
        return {*filter(None, chosen), _name_of_path(model.alias)} - {self._name(model, BRANCH)}

    def _name(self, model: Version, branch: str) -> str:
        choice = self._last_choice(model, branch) or self._last_choice(model, BRANCH) or model
        if not (name := choice.metadata.registered_name):
            return _name_of_path(model.alias if branch == BRANCH else f"{model.alias}@{branch}")
        if branch == BRANCH:
            return name
        suffix = re.sub(r"\W", "_", branch)[:40]  # A dot would add a level to the name.
        return f"{name[:200]}_{suffix}_{_digest(f'{name}@{branch}')}"

    def _last_choice(self, model: Version, branch: str) -> Version | None:
        """Return the version that first bore the branch's present choice. A rollback makes none."""
        choice = None
        for version in self.versions(model):
            name = version.metadata.registered_name
            is_choice = name and version.branch == branch and version.transaction != "ROLLBACK"
            if is_choice and (not choice or choice.metadata.registered_name != name):
                choice = version
        return choice


def _name_of_path(alias: str) -> str:
    """Derive a name from a path, such as `flights.model` from `/flights/model`.

    MLflow's names may hold no slash or colon.
    """
    name = re.sub(r"[^\w.-]|^\.", "_", alias.removeprefix("/").replace("/", "."))[:200]
    is_reversible = "/" + name.replace(".", "/") == alias
    return name if is_reversible else f"{name}-{_digest(alias)}"


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:8]
