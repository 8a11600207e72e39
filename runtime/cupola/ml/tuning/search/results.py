"""Defines what `search` and `tune` return."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from cupola.core.notebook import html_facts, html_table
from cupola.core.record import RunRecord
from cupola.core.redaction import redact_settings
from cupola.core.terminal import printable
from cupola.ml.training.record import as_stored
from cupola.ml.tuning.search.samplers import quiet_optuna
from cupola.ml.tuning.search.trial_log import TrialLog
from cupola_adapters import BoosterModelAdapter

_TRIALS_SHOWN = 5


class SearchResult:
    """Holds the best settings that `search` found, and all of its trials.

    Attributes:
        best_params: The winner's settings.
        best_score: Its score on the rows that chose it, which flatters it a little.
        trials: A pandas row per trial, with its state, score, settings and any error.
        study: The Optuna study.
        concurrency: The most trials that did run at once.
        record: The search as a run. To keep it with a model, `publish(adapter, experiment=result)`.
        run_id: The parent run in MLflow, if the search was tracked as it ran.
        tracking_seconds: The time that a thread of the driver spent on MLflow.
    """

    def __init__(self, trial_log: TrialLog, best_params: dict[str, Any] | None = None) -> None:
        assert trial_log.best
        self.study, self.metric = trial_log.study, trial_log.metric
        self.best_params = best_params or trial_log.best.params
        self.best_score = float(trial_log.best.result.score or 0)
        self.trials = trial_log.frame()
        self.concurrency = trial_log.max_concurrency()
        self.record = RunRecord(
            params=as_stored(self.best_params),
            metrics={f"best_{self.metric}": [(0, self.best_score)]},
            trials=[record.to_run_record(self.metric) for record in trial_log.records],
            search_metric=self.metric,
            direction=trial_log.direction,
        )
        self.run_id: str | None = None
        self.tracking_seconds = 0.0

    def __repr__(self) -> str:
        counts = ", ".join(
            f"{n} {state}" for state, n in self.trials["state"].value_counts().items()
        )
        return printable(
            f"Best {self.metric} {self.best_score:.5g} with {redact_settings(self.best_params)}; "
            f"trials: {counts}, up to {self.concurrency} at once"
        )

    def _repr_html_(self) -> str:
        facts = {
            "settings": redact_settings(self.best_params),
            "trials": self.trials["state"].value_counts().to_dict(),
        }
        complete = [trial for trial in self.record.trials if trial.state == "complete"]
        ranked = sorted(
            ((trial.last_metrics.get(self.metric), trial) for trial in complete),
            key=lambda pair: pair[0] or 0,
            reverse=self.record.direction == "maximize",
        )
        rows = [
            (trial.number, score, ", ".join(f"{k}={v}" for k, v in trial.params.items()))
            for score, trial in ranked[:_TRIALS_SHOWN]
        ]
        title = f"Best {self.metric} {self.best_score:.5g}"
        return html_facts(title, facts) + html_table(["best trials", self.metric, "settings"], rows)

    def plot_history(self) -> Any:
        """Plot each trial's score and the best so far, and return the Matplotlib axes."""
        from optuna.visualization.matplotlib import plot_optimization_history

        with quiet_optuna():
            return plot_optimization_history(self.study, target_name=self.metric)

    def plot_importance(self) -> Any:
        """Plot how much each of the winner's settings moved the score, and return the axes."""
        from optuna.visualization.matplotlib import plot_param_importances

        with quiet_optuna():
            return plot_param_importances(self.study, params=list(self.study.best_params))


class TuneResult(SearchResult):
    """Holds what `tune` found: all that a `SearchResult` has, and the trained model.

    Its `best_params` can be passed to `train` as `params`.

    Attributes:
        adapter: The model with the winner's settings.
    """

    def __init__(
        self,
        trial_log: TrialLog,
        params: dict[str, Any],
        adapter: BoosterModelAdapter,
        baseline: Callable[[], float],
    ) -> None:
        super().__init__(trial_log, params)
        self.adapter = adapter
        self.record = adapter.training.updated_by(self.record)
        self._baseline = baseline

    @cached_property
    def baseline_score(self) -> float:
        """Return the score with nothing tuned, on the same validation rows.

        That model is fitted when this is first read.
        """
        return self._baseline()
