"""Reads the `CREATE TABLE ... AS` statement of an SQL transform's file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cupola.core.errors import CupolaError, did_you_mean
from cupola.engine.sql.table_references import QUERY_STARTS, table_references
from cupola.engine.sql.tokens import END, NotUnderstood, Token, digest_of, tokenize

_FORM = "CREATE TABLE `/path/of/output` [USING parquet] [TBLPROPERTIES (...)] AS SELECT ..."
_FORMATS = ("parquet", "csv", "json", "orc", "text")
_PROFILE_PROPERTIES = ("foundry_transform_profile", "foundry_transform_profiles")


class SqlError(CupolaError):
    """Reports an SQL file that is not understood. `outputs` has its output, if that much is."""

    outputs: Sequence[str] = ()


@dataclass(frozen=True)
class Statement:
    """Holds what an SQL transform's file says."""

    text: str
    output: str
    output_format: str
    properties: Mapping[str, str]
    query: Sequence[Token]
    tables: Sequence[Token]
    """Each place at which the query names an input."""

    @property
    def inputs(self) -> list[str]:
        """List the datasets that the query reads, each once, as it names them."""
        return list(dict.fromkeys(table.value for table in self.tables))

    @property
    def profiles(self) -> list[str]:
        """List the Spark profiles that the table's properties name."""
        lists = [value for key, value in self.properties.items() if key in _PROFILE_PROPERTIES]
        return " ".join(lists).replace(",", " ").split()

    @property
    def unused_properties(self) -> list[str]:
        """List the table's properties that have no effect."""
        return [key for key in self.properties if key not in _PROFILE_PROPERTIES]

    @property
    def digest(self) -> str:
        """Digest the query and the output's format, without comments and spacing."""
        return f"{self.output_format} {digest_of(self.query, self.text)}"

    @property
    def query_line(self) -> int:
        """Return the line on which the query starts."""
        return _line_at(self.text, self.query[0].start)

    def query_text(self, renamed: Mapping[Token, str]) -> str:
        """Return the query as it is written, on the same lines, with these tokens replaced."""
        position = self.query[0].start
        parts = [re.sub(r"[^\n]", " ", self.text[:position])]
        for token in sorted(renamed, key=lambda token: token.start):
            parts += [self.text[position : token.start], renamed[token]]
            position = token.end
        return "".join([*parts, self.text[position : self.query[-1].end]])


def read_statement(source: bytes, file_name: str) -> Statement | None:
    """Read a file's statement, or return None if it has only comments.

    Raises:
        SqlError: The file is not one `CREATE TABLE ... AS` statement over datasets.
    """
    try:
        text = source.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SqlError(f"{file_name}:{line}: The file is not UTF-8. Save it as UTF-8.") from None
    reader = _Reader(text)
    try:
        return reader.statement()
    except NotUnderstood as error:
        failure = SqlError(f"{file_name}:{_line_at(text, error.offset)}: {error}")
        failure.outputs = [reader.output] if reader.output else []
        raise failure from None


class _Reader:
    """Takes a statement's tokens from the front, and keeps the output's name once it is known."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens: list[Token] = []
        self._position = 0
        self.output = ""

    def statement(self) -> Statement | None:
        """Read the whole file."""
        self._tokens, unclosed = tokenize(self._text)
        if not self._tokens and not unclosed:
            return None
        try:
            self._read_output()
        finally:
            if unclosed:
                raise unclosed
        output_format, properties = "parquet", {}
        while not self._accept("AS") and self._next.keyword not in QUERY_STARTS[:-1]:
            if self._accept("USING"):
                output_format = self._format()
            elif self._accept("TBLPROPERTIES", "("):
                properties |= self._properties()
            else:
                raise self._expected("USING, TBLPROPERTIES or AS")
        query = self._query()
        tables = table_references(query)
        return Statement(self._text, self.output, output_format, properties, query, tables)

    def _read_output(self) -> None:
        if not (
            self._accept("CREATE", "TABLE") or self._accept("CREATE", "OR", "REPLACE", "TABLE")
        ):
            raise self._expected("CREATE TABLE")
        if self._next.kind != "backticked" or not self._next.value:
            raise self._expected("the output's path in backticks")
        self.output = self._take().value

    def _format(self) -> str:
        if self._next.value.lower() not in _FORMATS:
            raise self._expected(f"one of {', '.join(_FORMATS)}")
        return self._take().value.lower()

    def _properties(self) -> dict[str, str]:
        properties: dict[str, str] = {}
        while not self._accept(")"):
            if properties and not self._accept(","):
                raise self._expected("a comma or )")
            start, key = self._next.start, self._property_part().lower()
            while self._accept("."):
                key += "." + self._property_part().lower()
            if key in properties:
                raise NotUnderstood(f"The property {key} is given twice. Keep one.", start)
            # Another of Foundry's properties may change what the job does.
            if key.startswith("foundry") and key not in _PROFILE_PROPERTIES:
                advice = did_you_mean(key, _PROFILE_PROPERTIES) or " Remove it."
                raise NotUnderstood(f"Cupola does not know the property {key}.{advice}", start)
            self._accept("=")
            properties[key] = self._property_part()
        return properties

    def _property_part(self) -> str:
        if self._next.kind == "other" and not self._next.text[:1].isdigit():
            raise self._expected("a property, as in foundry_transform_profile = 'NAME'")
        return self._take().value

    def _query(self) -> list[Token]:
        if self._next.keyword not in QUERY_STARTS:
            raise self._expected("a query")
        rest = self._tokens[self._position :]
        end = next((i for i, token in enumerate(rest) if token.keyword == ";"), len(rest))
        if extra := next((token for token in rest[end:] if token.keyword != ";"), None):
            raise NotUnderstood(
                "A second statement starts here. Give each CREATE TABLE its own file.", extra.start
            )
        return rest[:end]

    @property
    def _next(self) -> Token:
        return self._tokens[self._position] if self._position < len(self._tokens) else END

    def _take(self) -> Token:
        self._position += 1
        return self._tokens[self._position - 1]

    def _accept(self, *keywords: str) -> bool:
        ahead = self._tokens[self._position : self._position + len(keywords)]
        if is_there := tuple(token.keyword for token in ahead) == keywords:
            self._position += len(keywords)
        return is_there

    def _expected(self, what: str) -> NotUnderstood:
        found = self._next.text or "the end of the file"
        offset = len(self._text.rstrip()) if self._next is END else self._next.start
        return NotUnderstood(f"Expected {what}, and found {found}. Write {_FORM}", offset)


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
