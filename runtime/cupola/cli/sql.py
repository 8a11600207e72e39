"""Defines a command."""


def sql() -> None:
    """Run it."""
    raise NotImplementedError
