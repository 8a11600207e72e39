"""Decides whether this process uses warm sessions."""

import os

VARIABLE = "CUPOLA_WARM"
_ANSWERS = {"1": True, "true": True, "0": False, "false": False}
# A build server may give its steps a terminal.
_CI_VARIABLES = ("CI", "JENKINS_URL", "TEAMCITY_VERSION", "TF_BUILD", "CODEBUILD_BUILD_ID")

_settled: bool | None = None


def is_wanted() -> bool:
    """Tell whether to use warm sessions: as `CUPOLA_WARM` says, or else only at a terminal.

    Raises:
        CupolaError: The variable is neither 1 nor 0.
    """
    if not (given := os.environ.get(VARIABLE, "").strip().lower()):
        return _is_interactive() if _settled is None else _settled
    if given not in _ANSWERS:
        from cupola.core.errors import CupolaError

        raise CupolaError(f"{VARIABLE} is {given!r}. Set it to 1 or 0, or leave it unset.")
    return _ANSWERS[given]


def settle() -> None:
    """Decide for good, and hide the variable from jobs, which it must not make stale."""
    global _settled
    _settled = is_wanted()
    os.environ.pop(VARIABLE, None)


def _is_interactive() -> bool:
    """Ask the controlling terminal, since pytest and pipes replace the standard streams."""
    if any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in _CI_VARIABLES):
        return False
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123 - pathlib loads slowly
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
