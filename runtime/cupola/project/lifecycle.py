"""Promotes models, and rolls datasets and models back."""

from typing import Any

from cupola.catalog import promotion
from cupola.catalog.records import Version
from cupola.core.errors import CupolaError
from cupola.mlflow_sync import try_to_sync_mlflow
from cupola.project.results import PromotionResult, RollbackResult
from cupola.workspace import Workspace


def promote(
    workspace: Workspace,
    model: str,
    if_better: str | None,
    on: str | None,
    label: str | None,
    positive: Any,
) -> PromotionResult:
    """Make a model version the champion, unless a comparison is asked for and it is not better."""
    if bool(if_better) != bool(on):
        raise CupolaError("Give if_better and on together.")
    if positive is not None and not if_better:
        raise CupolaError("positive goes with if_better.")
    if if_better:  # A first model has no champion to be compared with, and a typo would pass.
        from cupola.ml.metrics import check_metric_name

        check_metric_name(if_better)
    version = workspace.find_version(model, "model")
    champion = _champion_of(workspace, version)
    rows = on and workspace.catalog.view(workspace.find_version(on, "dataset")).verified()
    comparison = None
    if rows and champion and champion != version:
        from cupola import compare

        models = [workspace.model(each.alias, each.number) for each in (version, champion)]
        classes_by_text = {str(each): each for each in getattr(models[0], "classes", ())}
        event = None if positive is None else classes_by_text.get(positive, positive)
        comparison = compare(rows, models[0], models[1], if_better, label=label, positive=event)
        if not comparison.is_better:
            return PromotionResult(version, False, champion, comparison, stale=[])
    promotion.promote(workspace.catalog, version, instead_of=champion)
    stale = promotion.stale_after(workspace.catalog, version.alias)
    problem = try_to_sync_mlflow(workspace)
    return PromotionResult(version, True, champion, comparison, stale, problem)


def rollback(workspace: Workspace, alias: str, to: int) -> RollbackResult:
    """Commit a new version with the contents of version `to`."""
    version = promotion.roll_back(workspace.catalog, workspace.find_version(f"{alias}@{to}"))
    champion = _champion_of(workspace, version)
    stale = promotion.stale_after(workspace.catalog, version.alias)
    return RollbackResult(version, champion, stale, try_to_sync_mlflow(workspace))


def _champion_of(workspace: Workspace, version: Version) -> Version | None:
    return workspace.catalog.heads([version.alias])[version.alias].champion
