"""One row per flight that arrived, with its features and its label."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from flights.features import FEATURES, LABEL, WEATHER
from transforms import expectations as E
from transforms.api import Check, Input, Output, transform_df

LATE_MINUTES = 15
IDENTITY = ["date", "carrier", "flight", "origin", "dest"]


@transform_df(
    Output(
        "/flights/clean",
        checks=[
            Check(E.col(LABEL).is_in(0, 1), "labelled"),
            Check(E.col("temp").null_percentage().lt(0.05), "the weather joined"),
        ],
    ),
    flights=Input("/flights/raw/flights"),
    weather=Input(
        "/flights/raw/weather",
        checks=Check(E.primary_key("origin", "time_hour"), "one report an hour"),
    ),
)
def clean(flights: DataFrame, weather: DataFrame) -> DataFrame:
    airport_hour = ["origin", "time_hour"]
    # A report covers its whole hour, so only the hour before is known at departure.
    known_weather = weather.select(
        "origin", (F.col("time_hour") + F.expr("INTERVAL 1 HOUR")).alias("time_hour"), *WEATHER
    )
    return (
        # Counted first, because which flights will be cancelled is not known in advance.
        flights.withColumn(
            "departures_in_hour", F.count("*").over(Window.partitionBy(airport_hour))
        )
        .where(F.col("arr_delay").isNotNull())
        .join(known_weather, airport_hour, "left")
        .withColumn("date", F.make_date("year", "month", "day"))
        .withColumn("weekday", F.weekday("date"))
        .withColumn(LABEL, (F.col("arr_delay") > LATE_MINUTES).cast("int"))
        .select(*IDENTITY, *FEATURES, LABEL)
    )
