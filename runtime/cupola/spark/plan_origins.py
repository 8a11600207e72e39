"""Finds the line that made an invalid frame, since Connect analyses a frame only at its use."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from traceback import walk_stack
from typing import Any
from weakref import WeakKeyDictionary

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from cupola.core.tracebacks import Frame, set_origin
from cupola.core.user_modules import is_user_file

_MAX_PLANS_TRIED = 300


@contextmanager
def locating_analysis_errors(spark: SparkSession) -> Iterator[None]:
    """Give an analysis error that leaves the block the line at which classic Spark raises it."""
    from pyspark.sql.connect.plan import SQL, LogicalPlan

    origins: WeakKeyDictionary[LogicalPlan, Frame] = WeakKeyDictionary()
    plain_init = LogicalPlan.__init__

    def init(plan: LogicalPlan, *arguments: Any, **options: Any) -> None:
        plain_init(plan, *arguments, **options)
        frames = ((frame.f_code.co_filename, line) for frame, line in walk_stack(sys._getframe()))
        # SQL is analysed at once anyway, and analysing it again could run a command twice.
        if not isinstance(plan, SQL) and (
            own := next((f for f in frames if is_user_file(f[0])), None)
        ):
            origins[plan] = own

    LogicalPlan.__init__ = init  # type: ignore[method-assign,assignment]
    try:
        yield
    except AnalysisException as error:
        if origin := _first_that_fails(spark.client, dict(origins), error):
            set_origin(error, origin)
        raise
    finally:
        LogicalPlan.__init__ = plain_init  # type: ignore[method-assign]


def _first_that_fails(
    client: Any, origins: Mapping[Any, Frame], error: AnalysisException
) -> Frame | None:
    # The rest of a message is the plan, whose expression ids differ at each analysis.
    message = str(error).partition(";\n")[0]
    for plan, origin in list(origins.items())[:_MAX_PLANS_TRIED]:
        with suppress(Exception):  # Some plans are commands, which have no schema.
            try:
                client.schema(plan.to_proto(client))
            except AnalysisException as found:
                if str(found).partition(";\n")[0] == message:
                    return origin
    return None
