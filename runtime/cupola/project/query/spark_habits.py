"""Catches SQL that both Spark and DuckDB accept, and that means something else to each."""

import re
from collections.abc import Iterator, Sequence

from cupola.core.errors import CupolaError
from cupola.project.query.tokens import Token

_DAY_NUMBERS = "numbers the days differently. Use isodow(d), which is 1 on Monday, or dayname(d)."
_TRIM = "takes its arguments in the other order. Write trim(BOTH 'x' FROM s), LEADING or TRAILING."
_GROUP = "returns the whole match, not the first group. Give the group's number: 0 is the whole."
# By a function's name and its number of arguments.
_REFUSED_CALLS = {
    ("log", 1): "has base 10, not e. Use ln(x) or log10(x).",
    ("dayofweek", 1): _DAY_NUMBERS,
    ("weekday", 1): _DAY_NUMBERS,
    ("regexp_extract", 2): _GROUP,
    ("regexp_extract_all", 2): _GROUP,
    ("regexp_replace", 3): (
        "replaces only the first match. Add a fourth argument: 'g' for all, or '' for the first. "
        r"A group is \1, not $1."
    ),
    ("split", 2): "takes text, not a pattern. Use string_split or string_split_regex.",
    **dict.fromkeys([("trim", 2), ("ltrim", 2), ("rtrim", 2)], _TRIM),
}
_NOTED_CALLS = {
    "concat": "skips nulls, where Spark's gives null. `a || b` is the same in both.",
    "skewness": "is corrected for the sample's size, and Spark's is not.",
    "kurtosis": "is corrected for the sample's size. Spark's is kurtosis_pop.",
    "dayname": "gives Monday, where Spark's gives Mon.",
    "monthname": "gives January, where Spark's gives Jan.",
    "hash": "is not Spark's hash.",
    "array_position": "gives null for an absent value, where Spark's gives 0.",
    "array_distinct": "drops nulls and the order, which Spark's keeps.",
    "array_sort": "puts nulls first here, and Spark's puts them last.",
    "to_json": "keeps null fields, which Spark's leaves out.",
}
_SUBSCRIPT = r"[\w`)\]] (?<! select )(?<! in )(?<! array )(?<! then )(?<! else )\["
# These are matched with the query's outline: lower case, one space between tokens, and no text.
_REFUSED_SYNTAX = {
    r" \^ ": "^ is a power, not an exclusive or. Use pow(a, b) or xor(a, b).",
    r" (?:[\d.]+(?:l|s|y|d|f|bd)|0x\w+) ": (
        "a letter in a number, as in 10L or 0x1F, begins a column's name. Leave it out, or cast."
    ),
    rf"{_SUBSCRIPT} 0 \]": "a list's first item is [1], not [0]. Add 1 to each index.",
    r" extract \( (?:dow|dayofweek) ": f"DOW {_DAY_NUMBERS}",
    r" substr(?:ing)? \( (?:[^(),]|\([^()]*\))+ , 0 ,": (
        "substring counts position 0 as a character. Begin at 1."
    ),
}
_NOTED_SYNTAX = {
    rf"{_SUBSCRIPT} (?!' |\])": "a list's items are counted from 1, and in Spark from 0.",
    r" (?:as|::) (?:int|integer|bigint|long|smallint|short|tinyint)\b": (
        "a cast to an integer rounds, where Spark's truncates. trunc(x) truncates."
    ),
    r" (?:as timestamp \)|:: timestamp (?!with ))": (
        "a cast to TIMESTAMP drops any offset in the text. TIMESTAMPTZ applies it, as Spark does."
    ),
    r" (?:as|::) decimal (?!\()": "DECIMAL has three decimal places, and in Spark none.",
}
_TIME_WITH_OFFSET = re.compile(r":\d\d(?:\.\d+)? ?[-+](?!00:?(?:00)?')\d\d(?::?\d\d)?'$")
_SPARK_ESCAPE = re.compile(r"\\[\\ntr]|\\u[0-9a-fA-F]{4}")


def check_spark_habits(tokens: Sequence[Token]) -> list[str]:
    """Refuse what has a plain spelling to use in its place, and return notes on the rest."""
    tokens = [token for token in tokens if token.kind != "space"]
    masks = {"string": "'", "duckdb_string": "'", "backticked": "`"}
    outline = f" {' '.join(masks.get(kind, text.lower()) for kind, text in tokens)} "
    calls = list(_calls(outline.split()))
    refused = [
        *_misread_text(tokens),
        *(f"{call[0]} {_REFUSED_CALLS[call]}" for call in calls if call in _REFUSED_CALLS),
        *(why for pattern, why in _REFUSED_SYNTAX.items() if re.search(pattern, outline)),
    ]
    if refused:
        lines = [f"  {why}" for why in dict.fromkeys(refused)]
        raise CupolaError("\n".join(["This is DuckDB's SQL, not Spark's. Here,", *lines]))
    noted = [f"{name} {_NOTED_CALLS[name]}" for name, _ in calls if name in _NOTED_CALLS]
    noted += [why for pattern, why in _NOTED_SYNTAX.items() if re.search(pattern, outline)]
    return [f"In DuckDB, {why}" for why in dict.fromkeys(noted)]


def _misread_text(tokens: Sequence[Token]) -> Iterator[str]:
    words = {text.lower() for kind, text in tokens if kind == "word"}
    has_plain_timestamp = "timestamp" in words and not words & {"timestamptz", "zone"}
    for before, (kind, text) in zip([Token("", ""), *tokens], tokens, strict=False):
        is_pattern = before.text.lower() in ("like", "ilike") and "escape" not in words
        if kind == "double_quoted":
            yield f"{text} is a name. Put text in 'single quotes', and names in `backticks`."
        elif text.lower() in ("'dow'", "'dayofweek'") and words & {"date_part", "datepart"}:
            yield f"{text} {_DAY_NUMBERS}"
        elif kind == "string" and has_plain_timestamp and _TIME_WITH_OFFSET.search(text):
            yield f"TIMESTAMP would drop the offset of {text}. Use TIMESTAMPTZ."
        elif kind == "string" and is_pattern and "\\" in text:
            yield f"a backslash in LIKE {text} escapes nothing. Add ESCAPE '\\' after it."
        elif kind == "string" and _SPARK_ESCAPE.search(text):
            yield (
                f"a backslash in {text} is an ordinary character. Write E{text} for Spark's "
                f"meaning, or $${text[1:-1]}$$ for the text as it stands."
            )


def _calls(words: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Yield the word before each bracket, with the number of arguments in the bracket."""
    opened: list[tuple[str, int]] = []
    for before, word in zip(["", *words], words, strict=False):
        if word in ("(", "[", "{"):
            opened.append((before if word == "(" else "", 1))
        elif word == "," and opened:
            opened[-1] = (opened[-1][0], opened[-1][1] + 1)
        elif word in (")", "]", "}") and opened:
            yield opened.pop()
