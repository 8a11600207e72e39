"""Errors keep their type on the way from a Spark task."""

import pytest

from cupola import CupolaError, NotFoundError
from cupola.spark.task_errors import plain_task_errors


@pytest.mark.parametrize("error_class", [CupolaError, NotFoundError])
def test_a_tasks_error_is_raised_with_its_type_and_message(spark_session, error_class):
    def fail(_):
        raise error_class("There is no model.")

    with pytest.raises(error_class, match=r"^There is no model\.$"), plain_task_errors():
        spark_session.sparkContext.parallelize([1], 1).map(fail).collect()
