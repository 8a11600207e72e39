"""Adapts `Project` to the `cupola` command's own process."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from cupola.project.project import Project
from cupola.workspace import Workspace

T = TypeVar("T")


class CommandProject(Project):
    """Imports the user's code in this process, which is new and has a fixed hash seed."""

    @cached_property
    def workspace(self) -> Workspace:
        """Return the workspace, opened once, before the user's code can change the environment."""
        return super().workspace

    def _with_user_code(self, operation: Callable[..., T], **options: Any) -> T:
        return operation(self.repo, self.workspace, **options)
