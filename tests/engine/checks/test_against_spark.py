"""`rlike` and comparisons give the verdict that real Spark gives."""

# ruff: noqa: SIM905 - patterns are easier to read without quotes

import random
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from cupola import CupolaError
from cupola.data.schema import Schema
from cupola.engine.checks.java_regex import translate
from cupola.spark.arrow import from_arrow
from transforms import expectations as E

KNOWN = r"""
    ^[a-z&&[^aeiou]]$ ^abc$ ^\p{Alpha}+$ ^\u00e9$ a\hb abc\Z ^(?!x)\d$ ^(?=a)\p{L}+$ ^a\s$ (?m)^$
    ^[\w-.]+@[\w.]+$ ^(.)\1$ (?<x>a)\k<x> \Qa.\E [^a[b]] []a] (?i)É (?i)k a*+a (?:a|ab){2}+c \bé
    (?<!\d)a ^\v$ ^.$ (?s)^.$ [[:alpha:]] ^\x{1F600}$ ^\p{L}{1,1001}$ (?i:a)b|c ^\0141\cJ a}]
""".split()
TEXTS = [
    *("", "a", "b", "e", "A", "aa", "ab", "aB", "abc", "abac", "abc\n", "a\r\n", "a\n\n", "a\x85"),
    *("é", "É", "aé", "٣", "1a", "a b", "a\xa0b", "\u212a", "\r", "\v", "😀", "a.", "]", ":", "\0"),
]
ATOMS = r"""
    a a b b c A é 1 - ] } & . . \. \\ \d \D \w \W \s \S \h \V \n \r \x41 \u00e9 \Qa.\E \p{Alpha}
    \P{Upper} \p{Punct} \1 \1 \2 ^ ^ $ $ \A \z \Z \b \B (?i) (?m) (?s) (?-i) 😀
""".split()
IN_CLASS = r"a b c a-c A-Z - - ^ ] & && && [ab] [^b] [ \d \W \s \] é . \n \v \p{Lower}".split()
GROUPS = "( ( (?: (?: (?i: (?= (?! (?<= (?<! (?>".split()
QUANTIFIERS = [""] * 14 + "? * + ?? *? +? ?+ *+ ++ {2} {0,1} {1,} {1,2}? {2}+ {0} {,1}".split()


def random_pattern(rng, depth=0):
    def atom():
        if (draw := rng.random()) < 0.2 and depth < 2:
            return rng.choice(GROUPS) + random_pattern(rng, depth + 1) + ")"
        if draw < 0.4:
            return f"[{''.join(rng.choices(IN_CLASS, k=rng.randint(1, 4)))}]"
        return rng.choice(ATOMS)

    sequence = "".join(atom() + rng.choice(QUANTIFIERS) for _ in range(rng.randint(1, 3)))
    return f"{sequence}|{atom()}" if rng.random() < 0.15 else sequence


def agrees_with(column, expectation):
    """Holds where the expectation's verdict on each row is the column's, unless that is null."""
    otherwise = E.when(E.col(column).equals(False), E.negate(expectation))
    return E.when(E.col(column).equals(True), expectation).otherwise(otherwise)


def patterns_that_disagree(spark, verdicts, seed, count):
    rng = random.Random(seed)
    letters = "aaabbcA1 -]&.\n\ré😀"
    texts = TEXTS + ["".join(rng.choices(letters, k=rng.randint(1, 4))) for _ in range(60)]
    translations = {pattern: translate(pattern) for pattern in KNOWN}
    while len(translations) < count:
        pattern = rng.choice(["{}", "^(?:{})$"]).format(random_pattern(rng))
        with suppress(CupolaError):
            translations[pattern] = translate(pattern)
    patterns = pa.table({"pattern": list(translations), "texts": [texts] * count})
    found = from_arrow(spark, patterns, Schema.from_arrow(patterns.schema))
    found = dict(found.selectExpr("pattern", "transform(texts, t -> t rlike pattern)").collect())
    has_ascii_words = spark._jvm.Runtime.version().feature() >= 19

    def is_comparable(pattern, text):
        undecided = translations[pattern].undecided_texts
        if undecided and re.search(undecided, text):
            return False
        return not (has_ascii_words and re.search(r"\\[bB]", pattern) and not text.isascii())

    expected = {
        pattern: [v if is_comparable(pattern, t) else None for t, v in zip(texts, row, strict=True)]
        for pattern, row in found.items()
    }
    table = pa.table([texts, *expected.values()], ["text", *map(str, range(count))])
    checks = [agrees_with(str(i), E.col("text").rlike(p)) for i, p in enumerate(expected)]
    passed = verdicts(checks, rows=table)
    return [pattern for pattern, agrees in zip(expected, passed, strict=True) if not agrees]


def test_rlike_gives_javas_verdict_on_random_patterns(spark_session, verdicts):
    assert patterns_that_disagree(spark_session, verdicts, seed=0, count=100) == []


@pytest.mark.parametrize(
    "pattern", r"(?x)a (?U)\w \R \p{IsGreek} (a)*\1 (?<=a+)b a{,2} [a&&] (a a) [b-a] \ ".split()
)
def test_a_pattern_that_is_not_understood_is_refused(verdicts, pattern):
    with pytest.raises(CupolaError, match=r"Check '0'.*its pattern.*Write it another way"):
        verdicts([E.col("a").rlike(pattern)], rows=pa.table({"a": ["a"]}))


def test_a_text_whose_verdict_is_unknown_is_refused(verdicts):
    with pytest.raises(CupolaError, match="combining accent"):
        verdicts([E.col("a").rlike(r"e\b")], rows=pa.table({"a": ["e\u0301"]}))


NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)
NAN, BIG = float("nan"), 2**53
NUMBERS = [0, BIG + 1, 0.1, 0.30000000000000004, NAN, Decimal("0.1"), Decimal("0.105")]
MOMENTS = [NOON.astimezone(timezone(timedelta(hours=9))), date(2024, 1, 1), "2024-01-01"]
# Each column's values, and the constants that it is compared with.
COLUMNS = {
    "long": (pa.array([0, BIG, BIG + 1]), NUMBERS),
    "double": (pa.array([-0.0, 0.30000000000000004, NAN]), [*NUMBERS, "0.3"]),
    "float": (pa.array([0.1, 0, float("inf")], pa.float32()), [0, 0.1, Decimal("0.1")]),
    "cents": (pa.array(map(Decimal, ["0.10", "0.11", "0"]), pa.decimal128(2, 2)), NUMBERS),
    "wide": (pa.array(map(Decimal, ["0.1", "0.105", BIG]), pa.decimal128(38, 20)), NUMBERS),
    "digits": (pa.array(["9", " 10 ", "-3"]), [10, 9.5, "10"]),
    "day": (pa.array([date(2024, 1, 1), date(2024, 1, 2), date(1, 1, 1)]), MOMENTS),
    "time": (pa.array([NOON, NOON - timedelta(hours=12), NOON + timedelta(0, 0, 1)]), MOMENTS),
    "written": (pa.array(["2024-01-01T21:00:00+09:00", "2024-1-2", "2024-01-01 11:00"]), [NOON]),
    "flag": (pa.array(["true", "NO", "0"]), [True]),
}


def test_comparisons_across_types_give_sparks_verdict(spark_session, verdicts):
    table = pa.table({name: values for name, (values, _) in COLUMNS.items()})
    cases = {}
    for name, (_, constants) in COLUMNS.items():
        for constant in constants:
            ours, theirs = E.col(name), F.col(name)
            cases[f"{name} = {constant!r}"] = ours.equals(constant), theirs == constant
            cases[f"{name} > {constant!r}"] = ours.gt(constant), theirs > constant
            cases[f"{name} in {constant!r}"] = ours.is_in(constant), theirs == constant
    for name in ("long", "cents", "day", "time"):
        cases[f"{name} rlike"] = E.col(name).rlike(r"^0\.|0$|2$"), F.col(name).rlike(r"^0\.|0$|2$")
    frame = from_arrow(spark_session, table, Schema.from_arrow(table.schema))
    expected = frame.select(F.array(*(theirs for _, theirs in cases.values()))).collect()
    for index, column in enumerate(zip(*(row[0] for row in expected), strict=True)):
        assert None not in column
        table = table.append_column(str(index), pa.array(column))
    checks = [agrees_with(str(index), ours) for index, (ours, _) in enumerate(cases.values())]
    passed = verdicts(checks, rows=table)
    assert [case for case, agrees in zip(cases, passed, strict=True) if not agrees] == []
