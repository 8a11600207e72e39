"""Starts the `cupola` command."""

import gc
import os
import signal
import sys
from contextlib import suppress

from cupola.warm import choice

# These load the repository, and so gain from libraries that are already imported.
_WARM_COMMANDS = ("build", "check", "preview")
_IS_RESTARTED = "CUPOLA_RESTARTED"  # The process that this one replaced has tried a warm session.


def main() -> None:
    """Run the command, in a process that has a fixed hash seed."""
    # A set of strings must have one order in the plan, in each job and in the next build.
    environment = {"PYTHONHASHSEED": "0", **os.environ}
    if not os.environ.pop(_IS_RESTARTED, None) and _may_run_warm():
        from cupola.warm.client import START_AGAIN, fork_warm

        environment[choice.VARIABLE] = "1"
        try:
            forked = fork_warm("cupola.__main__:run_command", environment, [0, 1, 2], sys.path)
        except KeyboardInterrupt:
            sys.exit(130)
        if forked:
            with forked.forwarding_signals():
                if (status := forked.wait()) != START_AGAIN:
                    os._exit(status if status >= 0 else 128 - status)
    if "PYTHONHASHSEED" not in os.environ:
        environment[_IS_RESTARTED] = "1"
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
    run_command()


def run_command() -> None:
    """Run the command in this process."""
    with suppress(Exception):  # The build reports a bad value.
        choice.settle()
    # A scheduler ends a command with SIGTERM, which should tidy up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # Modules leave no garbage, and looking through them is a fifth of a short command's time.
        gc.disable()
        from cupola.cli import run

        gc.freeze()
        gc.enable()
        run()
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()


def _may_run_warm() -> bool:
    """Tell whether a forked process would do, as it would not under a profiler or `python -O`."""
    before_arguments = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    is_plain = set(before_arguments) <= {"-u", "-P", "-m", "cupola", sys.argv[0]}
    if is_plain and len(sys.argv) > 1 and sys.argv[1] in _WARM_COMMANDS:
        with suppress(Exception):
            return choice.is_wanted()
    return False


if __name__ == "__main__":
    main()
