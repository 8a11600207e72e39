"""Splits a query into tokens, by DuckDB's rules with backticks added.

sqlglot's tokenizer would drop the difference between kinds of quote, and unescape the text.
"""

import re
from typing import NamedTuple

from cupola.core.errors import CupolaError

_TOKEN = re.compile(
    r"""(?P<space> \s+ | --[^\r\n]* | /\*(?:(?!/\*).)*?\*/ )
      | (?P<duckdb_string> [eE]'(?:[^'\\]|\\.|'')*' | \$(?P<tag>[^\W\d]\w*|)\$.*?\$(?P=tag)\$ )
      | (?P<string> '(?:[^']|'')*' )
      | (?P<backticked> `(?:[^`]|``)*` )
      | (?P<double_quoted> "(?:[^"]|"")*" )
      | (?P<unclosed> ['`"] | /\* )
      | (?P<number> (?:\d[\d_]*\.?[\d_]*|\.\d+)(?:[eE][-+]?\d+)?\w* )
      | (?P<word> \w[\w$]* )
      | (?P<symbol> :: | \^@ | . )""",
    re.VERBOSE | re.DOTALL,
)


class Token(NamedTuple):
    """Holds a piece of a query, with the name of its group in the pattern above."""

    kind: str
    text: str

    @property
    def name(self) -> str:
        """Return the name that is between backticks or single quotes."""
        return self.text[1:-1].replace(2 * self.text[0], self.text[0])


def tokenize(query: str) -> list[Token]:
    """Return tokens whose texts join up to the query."""
    tokens = [Token(str(match.lastgroup), match[0]) for match in _TOKEN.finditer(query)]
    if unclosed := next((token.text for token in tokens if token.kind == "unclosed"), None):
        raise CupolaError(
            f"The query has a {unclosed} that is not closed. Write a quote inside text as '', "
            "and do not nest comments."
        )
    return tokens
