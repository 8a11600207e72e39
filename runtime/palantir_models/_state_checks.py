"""Refuses what an adapter's state must not hold: secrets, and imports of today's source."""

import dis
from types import CodeType

from cupola.core.errors import CupolaError
from cupola.core.redaction import certain_secrets_in
from cupola.core.user_modules import SourceIndex, is_user_file


def secret_in_state(place: str) -> CupolaError:
    """Return the error for a secret that was found in this part of a model."""
    return CupolaError(
        f"The model's {place} would hold a password, token or key. Keep it out of "
        "the adapter's arguments and attributes, and read it from os.environ in predict."
    )


def refuse_secret(name: object, value: object) -> None:
    """Raise if a value is a secret, or a pair of a user and a password."""
    name = name if isinstance(name, str) else ""
    if name and isinstance(value, list | tuple) and len(value) == 2:
        value = value[1]
    if isinstance(value, str) and certain_secrets_in(name, value):
        raise secret_in_state(f"value {name!r}" if name else "state")


def refuse_nested_secrets(value: object) -> None:
    """Raise if there is a secret anywhere in nested lists and dicts."""
    refuse_secret("", value)
    if isinstance(value, dict):
        for name, item in value.items():
            refuse_secret(name, item)
            refuse_nested_secrets(item)
    elif isinstance(value, list | tuple):
        for item in value:
            refuse_nested_secrets(item)


def check_pickled(value: object) -> None:
    """Check one of the objects that a pickler visits. It goes on to what the object holds."""
    if isinstance(value, str):
        refuse_secret("", value)
    elif isinstance(value, dict):
        for name, item in value.items():
            refuse_secret(name, item)
    elif isinstance(value, CodeType):
        _refuse_own_imports(value)


def _refuse_own_imports(code: CodeType) -> None:
    """Raise if a function imports the user's code when it is called.

    A function that is pickled as bytecode cannot be pointed at the stored modules.
    """
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, step in zip(steps, steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and (
            is_user_file(code.co_filename) if level.argval else SourceIndex().find(step.argval)
        ):
            raise CupolaError(
                f"The model holds {code.co_qualname}, which imports {step.argval or 'your code'} "
                "when it is called, so a later edit would change the model. Move the import to "
                f"the top of {code.co_filename}."
            )
