"""Defines a command."""


def session() -> None:
    """Run it."""
    raise NotImplementedError
