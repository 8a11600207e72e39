"""Manages the child processes in which a build's jobs run."""
