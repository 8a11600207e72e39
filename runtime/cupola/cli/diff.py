"""Defines a command."""


def diff() -> None:
    """Run it."""
    raise NotImplementedError
