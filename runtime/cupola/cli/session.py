"""Defines `cupola session`."""

from enum import StrEnum
from typing import Annotated

import typer

from cupola.cli.console import AsJson, output, print_json, print_table


class Action(StrEnum):
    """Names what to do with the warm sessions."""

    status = "status"
    stop = "stop"


def session(
    action: Annotated[Action, typer.Argument(help="What to do.")] = Action.status,
    json: AsJson = False,
) -> None:
    """List or stop the warm sessions, which keep Spark running between builds.

    They start by themselves at a terminal, or with CUPOLA_WARM=1, and end when idle.
    """
    from cupola.warm.sessions import list_sessions, stop_sessions

    sessions = stop_sessions() if action is Action.stop else list_sessions()
    if json:
        print_json({"sessions": list(map(vars, sessions))})
    elif not sessions:
        output.print("No warm session is running.")
    elif action is Action.stop:
        in_use = sum(each.idle_seconds is None for each in sessions)
        rest = f" {in_use} in use will end after their work." if in_use else ""
        output.print(f"Stopped {len(sessions) - in_use} session(s).{rest}")
    else:
        rows = [
            (
                each.kind,
                each.pid,
                "in use"
                if each.idle_seconds is None
                else f"idle {each.idle_seconds // 60:.0f} min",
                f"{each.memory_bytes >> 20:,} MB",
                each.repository,
            )
            for each in sessions
        ]
        print_table(["kind", "pid", "state", "memory", "repository"], rows)
