"""What `search` and `tune` return."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from cupola.core.record import RunRecord
from cupola.core.redaction import redact_settings
from cupola.core.terminal import printable
from cupola.ml.training.record import as_stored
from cupola.ml.tuning.search.study import quiet_optuna
from cupola.ml.tuning.search.trial_log import TrialLog
from cupola_adapters import BoosterModelAdapter


class SearchResult:
    """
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

    def __init__(self, ledger: TrialLog, best_params: dict[str, Any] | None = None) -> None:
        assert ledger.best
        self.study, self.metric = ledger.study, ledger.metric
        self.best_params = best_params or ledger.best.params
        self.best_score = float(ledger.best.outcome.score or 0)
        self.trials = ledger.frame()
        self.concurrency = ledger.max_concurrent_jobs()
        self.record = RunRecord(
            params=as_stored(self.best_params),
            metrics={f"best_{self.metric}": [(0, self.best_score)]},
            trials=[entry.record(self.metric) for entry in ledger.entries],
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

    def plot_history(self) -> Any:
        """Each trial's score and the best so far, as Matplotlib axes."""
        from optuna.visualization.matplotlib import plot_optimization_history

        with quiet_optuna():
            return plot_optimization_history(self.study, target_name=self.metric)

    def plot_importance(self) -> Any:
        """How much each of the winner's settings moved the score, as Matplotlib axes."""
        from optuna.visualization.matplotlib import plot_param_importances

        with quiet_optuna():
            return plot_param_importances(self.study, params=list(self.study.best_params))


class TuneResult(SearchResult):
    """Adds the trained `adapter`. Its `best_params` can be passed to `train` as `params`."""

    def __init__(
        self,
        ledger: TrialLog,
        params: dict[str, Any],
        adapter: BoosterModelAdapter,
        baseline: Callable[[], float],
    ) -> None:
        super().__init__(ledger, params)
        self.adapter = adapter
        self.record = adapter.training.updated_by(self.record)
        self._baseline = baseline

    @cached_property
    def baseline_score(self) -> float:
        """With nothing tuned, on the same validation rows. It is fitted when first read."""
        return self._baseline()
