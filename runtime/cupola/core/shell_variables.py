"""Recognises the environment variables that differ from one command to the next."""

import re
from collections.abc import Mapping

_SHELL_VARIABLE = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|WINDOWID|PYTEST_CURRENT_TEST|(TERM|SSH_|TMUX|XDG_SESSION).*"
)
# Prompts and history tools, which export a counter or an id for each command.
_PROMPT_VARIABLE = re.compile(r"(ATUIN|POSH|STARSHIP)_.*")


def is_shell_variable(name: str) -> bool:
    """Tell whether a shell or a terminal sets this variable for its own use."""
    return bool(_SHELL_VARIABLE.fullmatch(name))


def without_shell_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that are neither the shell's nor its prompt's."""
    return {
        name: value
        for name, value in environment.items()
        if not is_shell_variable(name) and not _PROMPT_VARIABLE.fullmatch(name)
    }
