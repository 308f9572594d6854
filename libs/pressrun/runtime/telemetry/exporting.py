"""Turns tracing on, if OpenTelemetry's own variables name a collector."""

import os
from contextlib import AbstractContextManager, nullcontext

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


def collector_variable() -> str | None:
    """The variable that names the collector, if one does."""
    return next((name for name in _ENDPOINTS if os.environ.get(name)), None)


def exporting_traces(process: str) -> AbstractContextManager[None]:
    """`process` is what traces show as the service's name. Leaving sends what is left."""
    if collector_variable() is None:
        return nullcontext()

    from pressrun.runtime.telemetry.otlp import sending_spans

    return sending_spans(process)
