"""`DataFrame.mapInArrow` without pandas, which PySpark's version requires but does not use."""

from collections.abc import Callable, Iterator
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql.udf import UserDefinedFunction
from pyspark.util import PythonEvalType


def map_in_arrow(frame: Any, work: Callable[[Iterator[Any]], Iterator[Any]], schema: Any) -> Any:
    function = UserDefinedFunction(work, schema, evalType=PythonEvalType.SQL_MAP_ARROW_ITER_UDF)
    call = function(*(frame[name] for name in frame.columns))
    return DataFrame(frame._jdf.mapInArrow(call._jc, False, None), frame.sparkSession)
