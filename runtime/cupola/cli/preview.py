"""Defines a command."""


def preview() -> None:
    """Run it."""
    raise NotImplementedError
