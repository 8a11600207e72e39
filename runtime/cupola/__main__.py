"""Starts the `cupola` command."""

import gc
import os
import signal
import sys


def main() -> None:
    """Run the command, in a process that has a fixed hash seed."""
    if "PYTHONHASHSEED" not in os.environ:
        # A set of strings must have one order in the plan, in each job and in the next build.
        os.execve(
            sys.executable,
            [sys.executable, *sys.orig_argv[1:]],
            os.environ | {"PYTHONHASHSEED": "0"},
        )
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


if __name__ == "__main__":
    main()
