"""Following a sampled order across processes. Without an OTLP endpoint, OpenTelemetry is never imported.

The span of the request that placed the order travels in the `traceparent` field of its records.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from django.conf import settings

F = TypeVar("F", bound=Callable[..., Any])
RecordT = TypeVar("RecordT", bound=Mapping[str, Any])

_ON = settings.TRACING
if _ON:
    from common.tracing import spans

_current: ContextVar[str | None] = ContextVar("traceparent", default=None)

current = _current.get  # The `traceparent` of the request being served, or None unless it is sampled.


def served(answer_to: F) -> F:
    """Gives each request to a `Route` a span. With tracing off, the method is left as it is."""
    return cast(F, spans.served(answer_to, _current)) if _ON else answer_to


def batch(stage: str, size: int, records: Iterable[Mapping[str, Any]]) -> AbstractContextManager[None]:
    """A span in the trace of each record that has a `traceparent`. With tracing off, `records` is not read."""
    if _ON and (traced := [record for record in records if record.get("traceparent")]):
        return spans.batch(stage, size, traced)
    return nullcontext()


def carried(requests: Iterable[Mapping[str, Any]], results: Sequence[RecordT]) -> Sequence[RecordT]:
    """The results, each with its request's `traceparent`, whether or not this process traces."""
    traces = {request["orderSn"]: request["traceparent"] for request in requests if "traceparent" in request}
    if not traces:
        return results
    return [
        cast(RecordT, {**result, "traceparent": parent}) if (parent := traces.get(result["orderSn"])) else result
        for result in results
    ]
