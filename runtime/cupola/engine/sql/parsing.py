"""Parses an SQL transform with sqlglot, to learn what it reads and writes.

No SQL is made from the result: Spark runs the query as it is written.
"""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile

from sqlglot import exp
from sqlglot.dialects.spark import Spark
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokenizer_core import Token, TokenType

from cupola.core.digests import text_digest
from cupola.core.errors import did_you_mean
from cupola.engine.sql.statement import NotUnderstood, Statement
from cupola.engine.sql.table_references import datasets_read

_FORM = "Write CREATE TABLE `/path/of/output` [USING parquet] [TBLPROPERTIES (...)] AS SELECT ..."
_FORMATS = ("parquet", "csv", "json", "orc", "text")
_PROFILE_PROPERTIES = ("foundry_transform_profile", "foundry_transform_profiles")
_QUERY_STARTS = (TokenType.SELECT, TokenType.WITH, TokenType.FROM, TokenType.VALUES)
_COMMENT_OR_HINT = re.compile(r"--[^\n]*|/\*.*?\*/", re.DOTALL)


def parse_statement(text: str) -> Statement | None:
    """Parse a file's statement, or return None if it has only comments.

    Raises:
        NotUnderstood: The file is not one `CREATE TABLE ... AS` statement over datasets.
    """
    as_spark_reads_it = text.replace("{#", "{ ")  # In Spark, this starts no comment.
    tokenizer = Spark().tokenizer()
    try:
        try:
            tokens = tokenizer.tokenize(as_spark_reads_it)
        except TokenError:
            rest = text[tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0 :].lstrip()
            problem = "A quote, a backtick or a comment is left open near this line. Close it."
            raise NotUnderstood(problem, len(text) - len(rest)) from None
        _refuse_continued_comments(tokens, as_spark_reads_it)
        with _without_warnings():
            return _statement(tokens, text) if any(map(_is_not_semicolon, tokens)) else None
    except NotUnderstood as error:
        error.output = _output_of(tokenizer.tokens)
        raise


def _refuse_continued_comments(tokens: list[Token], text: str) -> None:
    """Raise if Spark would take code for part of a `--` comment whose line ends with a backslash.

    It does so after LF and not after CRLF, so the meaning would depend on how the file is saved.
    """
    if "\\\n" not in text:
        return
    continued = Spark().tokenizer()
    with suppress(TokenError):
        continued.tokenize(text.replace("\\\n", "\\ "))
    starts = [{token.start for token in each} for each in (tokens, continued.tokens)]
    if differing := starts[0] ^ starts[1]:
        raise NotUnderstood(
            "This comment ends with a backslash, so Spark may take the next line for part of it. "
            "Remove the backslash, or put a character after it.",
            text.rfind("\\\n", 0, min(differing)),
        )


def _statement(tokens: list[Token], text: str) -> Statement:
    own = list(takewhile(_is_not_semicolon, tokens))
    if not (output := _output_of(own)):
        raise NotUnderstood(
            f"Expected CREATE TABLE and a path in backticks. {_FORM}", tokens[0].start
        )
    if extra := next(filter(_is_not_semicolon, tokens[len(own) :]), None):
        problem = "A second statement starts here. Give each CREATE TABLE its own file."
        raise NotUnderstood(problem, extra.start)
    header, query = _split(own)
    output_format, properties = _table_options(header, text)
    start, end = query[0].start, query[-1].end + 1
    tree = _parsed(query, text)
    tree.meta["start"] = start
    profiles = " ".join(properties.pop(key, "") for key in _PROFILE_PROPERTIES)
    return Statement(
        output=output,
        output_format=output_format,
        profiles=profiles.replace(",", " ").split(),
        unused_properties=list(properties),
        inputs=datasets_read(tree, text),
        query=re.sub(r"[^\n]", " ", text[:start]) + text[start:end],
        digest=text_digest(json.dumps([output_format, *_words(query, text)])),
    )


def _output_of(tokens: Sequence[Token]) -> str:
    """Return the name after CREATE TABLE, which is known even if the rest does not parse."""
    before = list(takewhile(lambda token: token.token_type != TokenType.IDENTIFIER, tokens))
    start = " ".join(token.text.upper() for token in before)
    is_named = start in ("CREATE TABLE", "CREATE OR REPLACE TABLE") and len(before) < len(tokens)
    return tokens[len(before)].text if is_named else ""


def _split(tokens: list[Token]) -> tuple[list[Token], list[Token]]:
    """Return the tokens that describe the output, and those of the query. AS is optional."""
    for index, token in enumerate(tokens):
        if token.token_type == TokenType.ALIAS and tokens[index + 1 :]:
            return tokens[:index], tokens[index + 1 :]
        if token.token_type in _QUERY_STARTS:
            while tokens[index - 1].token_type == TokenType.L_PAREN:
                index -= 1
            return tokens[:index], tokens[index:]
    raise NotUnderstood(f"The statement has no query. {_FORM}", tokens[-1].start)


def _table_options(header: list[Token], text: str) -> tuple[str, dict[str, str]]:
    """Return the output's format and its TBLPROPERTIES."""
    create, offset = _parsed(header, text), header[0].start
    if not isinstance(create, exp.Create) or create.expression or len(_names_in(create.this)) != 1:
        raise NotUnderstood(f"Cupola does not support this form of CREATE TABLE. {_FORM}", offset)
    output_format, properties = "parquet", {}
    for option in create.args.get("properties") or ():
        if isinstance(option, exp.FileFormatProperty) and option.name.lower() in _FORMATS:
            output_format = option.name.lower()
            continue
        if type(option) is not exp.Property:
            raise NotUnderstood(f"Cupola does not support {option.sql('spark')}. {_FORM}", offset)
        key = option.this.sql().strip("'\"").lower()
        if key in properties:
            raise NotUnderstood(f"The property {key} is given twice. Keep one.", offset)
        # Another of Foundry's properties may change what the job does.
        if key.startswith("foundry") and key not in _PROFILE_PROPERTIES:
            advice = did_you_mean(key, _PROFILE_PROPERTIES) or " Remove it."
            raise NotUnderstood(f"Cupola does not know the property {key}.{advice}", offset)
        properties[key] = option.args["value"].name or option.args["value"].sql()
    return output_format, properties


def _names_in(node: exp.Expr) -> list[exp.Identifier]:
    return list(node.find_all(exp.Identifier))


def _parsed(tokens: list[Token], text: str) -> exp.Expr:
    # With this much context, the text before an error's token gives its offset.
    parser = Spark().parser(error_message_context=len(text))
    offset, problem = tokens[0].start, "this statement"
    try:
        if tree := parser.parse(tokens, text)[0]:
            return tree
    except ParseError as error:
        if error.errors:
            offset = len(error.errors[0]["start_context"])
            problem = f"the SQL at {error.errors[0]['highlight']}"
    except Exception as error:  # As for too deep a nesting, or a call that sqlglot does not expect.
        problem += f" ({type(error).__name__})"
    raise NotUnderstood(
        f"Cupola cannot parse {problem}. Correct it. If it is valid Spark SQL, put any column that "
        "is named like a keyword in backticks, or run the query in a Python transform.",
        offset,
    )


def _words(tokens: Sequence[Token], text: str) -> Iterator[str]:
    """Yield the tokens and hints as they are written. sqlglot takes some hints for comments."""
    position = tokens[0].start
    for token in tokens:
        # A literal such as `1L` is several tokens in one place.
        if token.token_type == TokenType.HINT or token.start < position:
            continue
        between = _COMMENT_OR_HINT.findall(text[position : token.start])
        yield from re.findall(r"\w+|\S", "".join(c for c in between if c.startswith("/*+")))
        written, position = text[token.start : token.end + 1], token.end + 1
        if written.endswith(("'", '"', "`")):
            yield written
        else:  # `ORDER BY` is one token, with whatever stands between its words.
            yield from _COMMENT_OR_HINT.sub(" ", written).split()


def _is_not_semicolon(token: Token) -> bool:
    return token.token_type != TokenType.SEMICOLON


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Keep sqlglot from logging what it does not understand, since the error will say so."""
    logger = logging.getLogger("sqlglot")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
