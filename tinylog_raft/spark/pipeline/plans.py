"""Answers questions about a query by reading Spark's plan of it."""

import re
from collections.abc import Iterator
from typing import Any

from tinylog_raft.spark.pipeline.late import Window

_COMPARISONS = {"LessThan", "LessThanOrEqual", "GreaterThan", "GreaterThanOrEqual"}
_EXTREMES = {"Max", "Min", "Greatest", "Least", "ArrayMax", "ArrayMin"}
_SORTS = {"SortOrder", "SortArray", "ArraySort"}
_DEDUPLICATIONS = {"Distinct", "Deduplicate"}
_EVENT_TIME = "spark.watermarkDelayMs"  # Spark gives this metadata to what has the event time.


def parse(spark: Any, text: str) -> Any:
    """Parse a query. `spark.sql` would carry out a command at once, and this refuses one."""
    parser = spark._jsparkSession.sessionState().sqlParser()
    return parser.parseQuery(text.strip().rstrip(";"))


def table_names(parsed: Any) -> list[str]:
    return sorted(set(re.findall(r"'UnresolvedRelation \[([^\],]+)\]", parsed.treeString())))


def ordered_with(result: Any, collation: str) -> str | None:
    """Return an expression of this collation that the query orders or compares, if there is one."""
    for expression in _expressions(_analyzed(result)):
        kind, operands = expression.nodeName(), []
        if kind in _COMPARISONS | _EXTREMES | _SORTS:
            operands = _items(expression.children())
        elif kind in ("MaxBy", "MinBy"):
            operands = [expression.orderingExpr()]
        elif kind == "Between":
            operands = [expression.input()]
        for operand in operands:
            if not operand.foldable() and collation in operand.dataType().sql():
                columns = [column.name() for column in _items(operand.references().toSeq())]
                return ", ".join(columns) or "a value"
    return None


def closing_windows(result: Any, text: str) -> list[Window]:
    """Return the windows whose closing makes the query drop late rows."""
    windows: list[Window] = []
    for node in _stateful(_analyzed(result)):
        is_grouping = node.nodeName() == "Aggregate"
        for key in _items(node.groupingExpressions() if is_grouping else node.output()):
            if key.nodeName() in ("AttributeReference", "Alias") and key.metadata().contains(
                _EVENT_TIME
            ):
                is_window = key.dataType().typeName() == "struct"
                windows += _windows_in(result.sparkSession, text) if is_window else [Window()]
    return windows


def has_state(result: Any) -> bool:
    return any(True for _ in _stateful(_analyzed(result)))


def have_same_state(old: Any, new: Any) -> bool:
    """Tell whether two streams keep the same state, computed from the same rows."""
    optimizer = old.sparkSession._jsparkSession.sessionState().optimizer()
    olds, news = (list(_stateful(optimizer.execute(_analyzed(frame)))) for frame in (old, new))
    return len(olds) == len(news) and all(map(_is_same_step, olds, news))


def _is_same_step(old: Any, new: Any) -> bool:
    if not old.nodeName() == new.nodeName() == "Aggregate":
        return bool(old.sameResult(new))

    def kept(node: Any) -> list[str]:
        results = (part for top in _items(node.aggregateExpressions()) for part in _tree(top))
        totals = [part for part in results if part.nodeName() == "AggregateExpression"]
        return [part.sql() for part in (*_items(node.groupingExpressions()), *totals)]

    return bool(old.child().sameResult(new.child())) and kept(old) == kept(new)


def _windows_in(spark: Any, text: str) -> Iterator[Window]:
    to_micros = spark._jvm.org.apache.spark.sql.catalyst.expressions.TimeWindow.parseExpression
    for call in _expressions(parse(spark, text)):
        if call.nodeName() == "UnresolvedFunction":
            name, durations = call.nameParts().last().lower(), _items(call.children())[1:]
            if name in ("window", "session_window") and all(
                duration.nodeName() == "Literal" for duration in durations
            ):
                size, *rest = map(to_micros, durations)
                yield Window(size, *(rest or [size])) if name == "window" else Window(size)


def _stateful(plan: Any) -> Iterator[Any]:
    for node in _nodes(plan):
        kind, inputs = node.nodeName(), _items(node.children())
        if kind in ("Aggregate", "Join", "GlobalLimit", *_DEDUPLICATIONS) and all(
            child.isStreaming() for child in inputs
        ):
            yield node


def _analyzed(frame: Any) -> Any:
    return frame._jdf.queryExecution().analyzed()


def _nodes(plan: Any) -> Iterator[Any]:
    """Yield every step of the plan, with those of its subqueries and WITH clauses."""
    yield plan
    inner = plan.innerChildren() if plan.nodeName() == "UnresolvedWith" else plan.subqueries()
    for child in (*_items(plan.children()), *_items(inner)):
        yield from _nodes(child)


def _expressions(plan: Any) -> Iterator[Any]:
    for node in _nodes(plan):
        for expression in _items(node.expressions()):
            yield from _tree(expression)


def _tree(expression: Any) -> Iterator[Any]:
    yield expression
    for child in _items(expression.children()):
        yield from _tree(child)


def _items(sequence: Any) -> list[Any]:
    return [sequence.apply(at) for at in range(sequence.size())]
