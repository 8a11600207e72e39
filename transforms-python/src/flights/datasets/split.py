"""Train on the past and test on the future, as the model would be used."""

from datetime import date

from transforms.api import Input, Output, TransformInput, TransformOutput, transform

FIRST_TEST_DAY = date(2013, 10, 1)


@transform(
    flights=Input("/flights/clean"), train=Output("/flights/train"), test=Output("/flights/test")
)
def split_by_time(flights: TransformInput, train: TransformOutput, test: TransformOutput) -> None:
    rows = flights.dataframe()
    train.write_dataframe(rows.where(rows["date"] < FIRST_TEST_DAY))
    test.write_dataframe(rows.where(rows["date"] >= FIRST_TEST_DAY))
