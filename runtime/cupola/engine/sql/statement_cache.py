"""Keeps each SQL file's parsed statement between commands, as Python keeps bytecode."""

import json
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from cupola.core.digests import path_digest, text_digest
from cupola.core.user_cache import user_cache
from cupola.engine.sql.statement import Statement

_NO_CACHE = (OSError, RuntimeError)  # The user may have no home folder, or a read-only one.


def cached_statement(file: Path, text: str) -> Statement | None:
    """Return the statement in a file's text. Only a new text is parsed, or needs sqlglot."""
    key = text_digest(_parser_digest() + text)
    with suppress(*_NO_CACHE, ValueError, KeyError):  # The entry may be cut short, or old.
        return Statement(**json.loads(_entry(file).read_bytes())[key])
    from cupola.engine.sql.parsing import parse_statement

    if statement := parse_statement(text):
        with suppress(*_NO_CACHE):
            entry = _entry(file)
            entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            entry.write_text(json.dumps({key: vars(statement)}))
    return statement


def _entry(file: Path) -> Path:
    return user_cache("sql") / f"{text_digest(str(file))}.json"


@cache
def _parser_digest() -> str:
    """Digest the code that parses: this package's, and the installed sqlglot's."""
    library = find_spec("sqlglot")
    installed = path_digest(str(library and library.origin), by_content=False)
    return installed + "".join(map(path_digest, sorted(Path(__file__).parent.glob("*.py"))))
