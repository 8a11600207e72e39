"""Defines how a build reports its progress."""

import logging
from pathlib import Path

from cupola.core.redaction import redact
from cupola.core.terminal import printable_lines
from cupola.engine.execution.results import JobResult

_logger = logging.getLogger("cupola")


class BuildListener:
    """Receives a build's events, and by default writes them to the `cupola` logger.

    Example:
        >>> class Printer(BuildListener):
        ...     def finished(self, result):
        ...         print(result.status, result.outputs)
        >>> project.build(listener=Printer())
    """

    def planned(self, jobs: int) -> None:
        """Report how many jobs the plan has, fresh ones included."""
        _log(logging.INFO, f"planned {jobs} job(s)")

    def started(self, outputs: list[str], reason: str) -> None:
        """Report that a job has begun to run."""
        _log(logging.INFO, f"running {', '.join(outputs)} ({reason})")

    def waiting(self, alias: str) -> None:
        """Report that a job waits for another process that is building its output."""
        self.warn(f"waiting for another build of {alias}")

    def printed(self, line: str) -> None:
        """Report a line that a job printed."""
        _log(logging.INFO, line)

    def finished(self, result: JobResult) -> None:
        """Report that a job was built, found fresh or skipped, or has failed."""
        summary = f"{result.status} {', '.join(result.output_names)}"
        if result.status == "failed":
            _log(logging.ERROR, f"{summary}: {result.error}")
        else:
            _log(logging.INFO, summary)
        for check in result.checks:
            if not check.passed:
                self.warn(str(check))

    def updating_mlflow(self) -> None:
        """Report that the jobs are over, and that new models are being registered."""
        _log(logging.INFO, "updating MLflow")

    def warn(self, text: str) -> None:
        """Report a problem that does not stop the build."""
        _log(logging.WARNING, text)

    def ended(self, log: Path | None) -> None:
        """Report the end of the build, with its log file if any job ran."""
        _log(logging.INFO, f"the log is {log}" if log else "no job ran")


def _log(level: int, text: str) -> None:
    _logger.log(level, printable_lines(redact(text)))
