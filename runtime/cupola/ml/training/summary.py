"""What a fit says while it runs, and what it leaves on record."""

from collections.abc import Iterable, Mapping

from cupola.core.errors import listed
from cupola.core.record import RunRecord
from cupola.ml.training.boosting import History
from cupola.ml.training.placement import Placement
from cupola.ml.training.preparation import Prepared
from cupola.ml.training.recipe import Recipe
from cupola_adapters import BoosterModelAdapter

_TASK_WORDS = {"binary": "binary classification", "multiclass": "multi-class classification"}


def describe_data(data: Prepared) -> str:
    problem, columns = data.problem, data.problem.columns
    classes = f" ({listed(problem.classes, 4)})" if problem.classes else ""
    coded = f", {len(problem.categories)} categorical" if problem.categories else ""
    inside = f" in the vector {columns.vector!r}" if columns.vector else ""
    return (
        f"{_TASK_WORDS.get(problem.task, problem.task)} of {columns.roles['label']!r}{classes}: "
        f"{data.survey.rows:,} rows, {len(columns.features)} features{inside}{coded}"
    )


def in_words(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name.replace('_', ' ', 1)} {value:.5g}" for name, value in metrics.items())


def say(lines: Iterable[str]) -> None:
    for line in lines:
        print(line, flush=True)


def record_of(
    adapter: BoosterModelAdapter,
    data: Prepared,
    recipe: Recipe,
    placement: Placement,
    history: History,
    notes: list[str],
) -> RunRecord:
    settings = {
        "task": data.problem.task,
        **data.problem.columns.roles,
        **recipe.params,
        "early_stopping": recipe.early_stopping,
        "workers": placement.workers,
        "threads": placement.site.threads,
        "device": "cuda" if recipe.on_gpu else "cpu",
        "training_rows": history.training_rows,
        "validation_rows": history.validation_rows,
        "unlabelled_rows": data.survey.unlabelled,
    }
    # The rounds after the best were measured but are not in the model, so the curves end there.
    metrics = {
        name: [point for point in curve if point[0] <= history.rounds]
        for name, curve in history.curves.items()
    }
    if recipe.metric and history.scores:
        score = history.rounds, history.scores[history.rounds]
        metrics.setdefault(f"validation_{recipe.metric.name}", [score])
    is_linear = recipe.params.get("booster") == "gblinear"
    return RunRecord(
        params={name: str(value) for name, value in settings.items() if value is not None},
        metrics={name: curve for name, curve in metrics.items() if curve},
        notes=[*data.notes, *notes, *data.advice],
        documents={} if is_linear else {"importance": adapter.importance().to_dict()},
    )
