"""Structured logs, on standard error."""

import logging
import sys

import structlog

from pressrun.runtime.settings import Settings
from pressrun.runtime.telemetry.tracing import current_trace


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
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )


def _add_trace_id(
    logger: object, level: str, line: structlog.typing.EventDict
) -> structlog.typing.EventDict:
    if trace := current_trace():
        line["trace_id"] = trace.split("-")[1]
    return line
