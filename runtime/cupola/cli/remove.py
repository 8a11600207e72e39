"""Defines a command."""


def remove() -> None:
    """Run it."""
    raise NotImplementedError
