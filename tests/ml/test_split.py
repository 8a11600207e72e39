from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from cupola import CupolaError, split
from cupola.ml import split_hash
from cupola.ml.tables import as_table

ROWS = pd.DataFrame({"id": range(1000), "user": [f"ü{n % 100}" for n in range(1000)]})


def ids(part):
    return set(part["id"] if isinstance(part, pd.DataFrame) else part.toPandas()["id"])


def test_parts_are_disjoint_complete_and_stable(spark_session, capsys):
    expected = list(map(ids, split(ROWS, [0.6, 0.3, 0.1], key="id", seed=7)))
    assert sorted(n for part in expected for n in part) == list(range(1000))
    assert np.allclose(list(map(len, expected)), [600, 300, 100], atol=40)
    assert f"into {len(expected[0])}, {len(expected[1])}, " in capsys.readouterr().out
    frame = spark_session.createDataFrame(ROWS)
    for data in (frame.repartition(3), frame.withColumn("id", frame.id.cast("int")).coalesce(1)):
        assert list(map(ids, split(data, [0.6, 0.3, 0.1], key="id", seed=7))) == expected
    on_spark = split(frame.pandas_api(), [0.6, 0.3, 0.1], key="id", seed=7)
    assert [ids(part.to_pandas()) for part in on_spark] == expected
    older = split(ROWS[:500], [0.6, 0.3, 0.1], key="id", seed=7)
    assert all(ids(part) <= whole for part, whole in zip(older, expected, strict=True))
    assert ids(split(ROWS, 0.6, key="id", seed=8)[0]) != expected[0]


def test_the_hash_is_frozen_and_the_same_in_spark_and_pandas(spark_session):
    rows = pd.DataFrame(
        {
            "long": [1, -(2**63), 2**53 + 1],
            "double": [1.0, -0.25, np.nan],
            "edge": [np.inf, -0.0, 1e300],
            "te.xt": ["", "東京", None],
            "flag": [True, None, False],
            "day": [date(1969, 12, 31), None, date(9999, 12, 31)],
            "moment": [datetime(2024, 1, 1, 1, 2, 3, 4), None, datetime(1900, 1, 1)],
            "price": [Decimal("1.10"), Decimal("2.00"), None],
        }
    )
    frame = as_table(rows).dataframe(spark_session)
    for keys in [[], *([name] for name in rows)]:
        places = [row[0] for row in frame.select(split_hash.of_spark(frame, keys, -5)).collect()]
        assert places == split_hash.of_pandas(rows, keys, -5).tolist(), keys
    assert split_hash.of_pandas(rows, [], 0)[0] == 0.7728928385836888


def test_groups_stay_together_and_a_random_input_is_computed_once(spark_session):
    first, second = split(ROWS, 0.5, key="user")
    assert not set(first["user"]) & set(second["user"])
    dice = F.udf(
        lambda: int(np.random.default_rng().integers(1 << 30)), "long"
    ).asNondeterministic()
    parts = split(spark_session.range(1000).withColumn("dice", dice()), 0.5, key="dice")
    assert sorted([*ids(parts[0]), *ids(parts[1])]) == list(range(1000))


def test_a_part_can_be_split_again(spark_session):
    nested = [
        split(split(data, 0.85)[0], 0.85) for data in (ROWS, spark_session.createDataFrame(ROWS))
    ]
    assert list(map(ids, nested[0])) == list(map(ids, nested[1]))
    assert len(nested[0][1]) == pytest.approx(1000 * 0.85 * 0.15, abs=30)
    stored = pd.DataFrame(split(ROWS, 0.85)[0].to_dict())
    with pytest.raises(CupolaError, match="another seed"):
        split(stored, 0.85)


def test_by_time_with_a_gap(spark_session):
    rows = ROWS[:30].assign(day=[date(2024, 1, 1) + timedelta(n) for n in range(30)])
    moments = rows.assign(day=pd.to_datetime(rows["day"]))
    on_spark = [as_table(frame).dataframe(spark_session) for frame in (rows, moments)]
    for data in (rows, moments, *on_spark):
        parts = split(data, time="day", at=["2024-01-11", date(2024, 1, 21)], gap=timedelta(2))
        assert list(map(ids, parts)) == [set(range(8)), set(range(10, 18)), set(range(20, 30))]
    assert list(map(len, split(rows, time="id", at=20, gap=5))) == [15, 10]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fractions": [0.85, 0.85]}, "sum to 1"),
        ({"fractions": 0.5, "key": "usr"}, "Did you mean 'user'"),
        ({"time": "id"}, "both time= and at="),
        ({"time": "user", "at": "2024-01-01"}, "Convert the column"),
        ({"time": "holed", "at": 5}, "null in 1 row"),
        ({"time": "id", "at": [5, 3]}, "must rise"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(CupolaError, match=message):
        split(ROWS.assign(holed=ROWS["id"].shift()), **options)


def test_a_label_beside_a_vector_is_no_key():
    with pytest.raises(CupolaError, match="before assembling"):
        split(pd.DataFrame({"features": [[n] for n in range(200)], "label": [0, 1] * 100}), 0.8)


@pytest.mark.parametrize(
    "dtype", ["datetime64[us, Europe/Oslo]", "timestamp[us, tz=Europe/Oslo][pyarrow]"]
)
def test_a_cut_with_no_zone_is_in_the_columns_zone(dtype):
    hours = pd.date_range("2024-06-30", periods=48, freq="h", tz="Europe/Oslo")
    rows = pd.DataFrame({"at": hours}).astype(dtype)
    assert [len(part) for part in split(rows, time="at", at="2024-07-01")] == [24, 24]
    assert [len(part) for part in split(rows, time="at", at="2024-07-01T00:00Z")] == [26, 22]


def test_another_librarys_table_is_refused_with_its_package():
    with pytest.raises(CupolaError, match=r"Cannot read a pyarrow\.Table"):
        split(pa.table({"id": [1]}), 0.5)
