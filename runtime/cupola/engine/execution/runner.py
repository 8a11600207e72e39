"""Defines what a build needs of whatever runs its jobs."""

from cupola.engine.messages import Runner

__all__ = ["Runner"]
