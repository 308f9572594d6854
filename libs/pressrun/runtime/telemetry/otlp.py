"""Sends spans to a collector, as OTLP over HTTP. Imported only where there is a collector."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from pressrun.runtime.errors import PressrunError
from pressrun.runtime.telemetry.tracing import HEADER, Attributes, Kind, record_with

_W3C = TraceContextTextMapPropagator()


@contextmanager
def sending_spans(process: str) -> Iterator[None]:
    provider = TracerProvider(
        resource=Resource.create({SERVICE_NAME: process}), shutdown_on_exit=False
    )
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    record_with(partial(_record, provider.get_tracer("pressrun")))
    try:
        yield
    finally:
        record_with(None)
        provider.shutdown()


def collector_takes_spans() -> bool:
    """Sends an empty batch."""
    exporter = OTLPSpanExporter(timeout=3)
    try:
        return exporter.export([]).name == "SUCCESS"
    finally:
        exporter.shutdown()  # type: ignore[no-untyped-call]


@contextmanager
def _record(
    tracer: Tracer, name: str, kind: Kind, parent: str, attributes: Attributes
) -> Iterator[str]:
    span = tracer.start_span(
        name,
        _W3C.extract({HEADER: parent}),
        SpanKind[kind.upper()],
        {f"pressrun.{key}": value for key, value in attributes.items()},
    )
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, set_span_in_context(span))
    try:
        yield carrier.get(HEADER, "")
    except Exception as error:
        # Never the text, which can quote rows, and in a defect, secrets.
        reason = error.reason if isinstance(error, PressrunError) else type(error).__name__
        span.set_status(StatusCode.ERROR, reason)
        raise
    finally:
        span.end()
