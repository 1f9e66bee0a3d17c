"""The spans themselves, and their export. Only `common.tracing` imports this, and only when tracing is on."""

import functools
import multiprocessing.util
import os
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from celery import signals
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, Tracer, get_current_span, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from common.web import tokens

FLUSH_SECONDS = 2  # The longest that a dead collector delays a process's exit.

_w3c = TraceContextTextMapPropagator()


class Tracers(NamedTuple):
    requests: Tracer  # Samples as OTEL_TRACES_SAMPLER says.
    stages: Tracer  # Samples all: the request has decided, and a link must not point to a dropped batch.


@functools.cache
def _tracers() -> Tracers:
    """Made in the process that uses them, so that no forked child shares its parent's connection."""
    resource = Resource.create({SERVICE_NAME: "seckill"}).merge(OTELResourceDetector().detect())
    processor = BatchSpanProcessor(OTLPSpanExporter())

    def flush(**signal: object) -> None:
        flushing = threading.Thread(target=processor.force_flush, daemon=True)
        flushing.start()
        flushing.join(FLUSH_SECONDS)

    # Celery's pool processes and the web server's workers end without running `atexit`.
    signals.worker_process_shutdown.connect(flush, weak=False)
    multiprocessing.util.Finalize(None, flush, exitpriority=0)

    providers = [TracerProvider(sampler, resource, shutdown_on_exit=False) for sampler in (None, ALWAYS_ON)]
    for provider in providers:
        provider.add_span_processor(processor)
    return Tracers(*(provider.get_tracer("seckill") for provider in providers))


os.register_at_fork(after_in_child=_tracers.cache_clear)


def served(answer_to: Callable[..., Awaitable[Any]], current: ContextVar[str | None]) -> object:
    @functools.wraps(answer_to)
    async def traced(route: Any, request: Any, *more: Any) -> Any:
        if not route.path.startswith("/api/"):  # Probes and scrapes.
            return await answer_to(route, request, *more)
        parent = _w3c.extract({name: request.header(name) or "" for name in _w3c.fields})
        links = []
        if not tokens.is_service_key(request.header("authorization") or ""):
            # A buyer could choose the sampled flag, or a trace id that passes the ratio. So a new trace starts.
            theirs = get_current_span(parent).get_span_context()
            parent, links = Context(), [Link(theirs)] if theirs.is_valid else []
        attributes = {"http.request.method": route.method, "http.route": route.path}
        span = _tracers().requests.start_span(
            f"{route.method} {route.path}", parent, SpanKind.SERVER, attributes, links
        )
        token = current.set(_traceparent(span))
        try:
            with _ending([span]):
                answer = await answer_to(route, request, *more)
                span.set_attribute("http.response.status_code", answer.status)
                if answer.status >= 500:
                    span.set_status(StatusCode.ERROR)
                return answer
        finally:
            current.reset(token)

    return traced


@contextmanager
def batch(stage: str, size: int, records: Sequence[Mapping[str, Any]]) -> Iterator[None]:
    """A batch serves many traces, so its own span starts a trace, to which each record's span links."""
    tracer = _tracers().stages
    attributes = {"messaging.batch.message_count": size}
    spans = [tracer.start_span(f"{stage} batch", Context(), attributes=attributes)]
    links = [Link(spans[0].get_span_context(), attributes)]
    for record in records:
        parent = _w3c.extract({"traceparent": record["traceparent"]})
        order = {"seckill.order_sn": record["orderSn"]} if "orderSn" in record else None
        spans.append(tracer.start_span(stage, parent, attributes=order, links=links))
    with _ending(spans):
        yield


@contextmanager
def _ending(spans: Sequence[Span]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        for span in spans:
            # An error's message may quote a buyer's id or a password, so only its type leaves the process.
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(StatusCode.ERROR)
        raise
    finally:
        for span in spans:
            span.end()


def _traceparent(span: Span) -> str | None:
    carrier: dict[str, str] = {}
    if span.get_span_context().trace_flags.sampled:
        _w3c.inject(carrier, set_span_in_context(span))
    return carrier.get("traceparent")
