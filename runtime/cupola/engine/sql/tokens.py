"""Splits Spark SQL into tokens, with sqlglot.

Only its tokenizer is used. Its parser rejects queries that Spark runs, and takes far longer.
"""

import json
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from cupola.core.digests import text_digest


class Token(NamedTuple):
    """Holds a word, name, literal or symbol as it is written, and its offset in the file."""

    kind: Literal["word", "backticked", "string", "other"]
    text: str
    start: int
    keyword: str = ""
    """The text in upper case, or "" if it is quoted."""

    @property
    def end(self) -> int:
        """Return the offset that follows the token."""
        return self.start + len(self.text)

    @property
    def value(self) -> str:
        """Return the text without its backticks or quotes."""
        if self.kind == "backticked":
            return self.text[1:-1].replace("``", "`")
        return self.text[1:-1] if self.kind == "string" else self.text

    @property
    def is_name(self) -> bool:
        """Tell whether the token could name a table or a column."""
        return self.kind in ("word", "backticked")


END = Token("other", "", 0)
"""Stands for what lies beyond either end of some tokens."""


class NotUnderstood(Exception):
    """Signals SQL that Cupola refuses, at an offset in its file."""

    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.offset = offset


def tokenize(text: str) -> tuple[list[Token], NotUnderstood | None]:
    """List the tokens, without comments. If a quote has no end, stop there and return the error."""
    from sqlglot.dialects.spark import Spark
    from sqlglot.errors import TokenError

    # In Spark, a backslash continues a `--` comment on the next line, and `{#` starts no comment.
    as_spark_reads_it = text.replace("\\\n", "\\ ").replace("{#", "{ ")
    tokenizer = Spark().tokenizer_class(dialect="spark")
    unclosed = None
    try:
        found = tokenizer.tokenize(as_spark_reads_it)
    except TokenError:
        found = tokenizer.tokens
        rest = text[found[-1].end + 1 if found else 0 :]
        unclosed = NotUnderstood(
            "A quote, a backtick or a comment is left open near this line. Close it.",
            len(text) - len(rest.lstrip()),
        )
    tokens = []
    # A literal such as `1L` is several of sqlglot's tokens, and `ORDER BY` is one.
    for start, (end, kind) in {t.start: (t.end + 1, t.token_type.name) for t in found}.items():
        written = text[start:end]
        if written.startswith("`"):
            tokens.append(Token("backticked", written, start))
        elif kind == "STRING":
            tokens.append(Token("string", written, start))
        elif kind == "HINT" or kind.endswith("_STRING"):
            tokens.append(Token("other", written, start))
        else:
            for part in re.finditer(r"\S+", written):
                word, offset = part[0], start + part.start()
                is_word = kind != "NUMBER" and (word[0].isalnum() or word[0] == "_")
                tokens.append(Token("word" if is_word else "other", word, offset, word.upper()))
    return tokens, unclosed


def digest_of(tokens: Sequence[Token], text: str) -> str:
    """Digest these tokens of a text, whatever the comments and the spaces between them."""
    # sqlglot takes all but the first hint of a SELECT for comments.
    hints = re.findall(r"/\*\+.*?\*/", text[tokens[0].start : tokens[-1].end], re.DOTALL)
    return text_digest(json.dumps([[token.text for token in tokens], hints]))
