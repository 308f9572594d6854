"""Structured logs, on standard error."""

import logging
import sys
from contextlib import suppress

import structlog

from pressrun.runtime.settings import Settings
from pressrun.runtime.telemetry.tracing import current_trace


class _Writer(structlog.WriteLogger):
    """Drops a line that a full disk refuses. The error would end the loop that was logging."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = critical = exception = msg


def configure_logs(settings: Settings) -> None:
    as_text = settings.log_format == "text" or (
        settings.log_format == "auto" and sys.stderr.isatty()
    )
    # Plain tracebacks only: the rich kind prints local variables, which can hold secrets.
    renderer: structlog.typing.Processor = (
        structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
        )
        if as_text
        else structlog.processors.JSONRenderer()
    )
    writer = _Writer(sys.stderr)
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            _add_trace_id,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", utc=True),
            structlog.processors.format_exc_info,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(
            logging.getLevelNamesMapping()[settings.log_level.upper()]
        ),
        logger_factory=lambda *_: writer,
    )


def _add_trace_id(
    logger: object, level: str, line: structlog.typing.EventDict
) -> structlog.typing.EventDict:
    if trace := current_trace():
        line["trace_id"] = trace.split("-")[1]
    return line
