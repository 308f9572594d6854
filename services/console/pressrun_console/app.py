"""The console as an ASGI application."""

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pressrun_console.assets import asset
from pressrun_console.pages import (
    catalogue,
    deliveries,
    downloads,
    reports,
    runs,
    schedules,
    sign_in,
    views,
)
from pressrun_console.routes import no_such_page
from pressrun_console.site import Site

_PARTS = (sign_in, catalogue, views, reports, runs, downloads, deliveries, schedules)
_OWN_SOURCES = ("script-src", "style-src", "img-src", "font-src", "connect-src", "form-action")
# A run's page frames its PDF.
_OWN_FRAMES = ("frame-src", "frame-ancestors")
_HEADERS = {
    "Content-Security-Policy": "; ".join(
        ["default-src 'none'", "base-uri 'none'"]
        + [f"{directive} 'self'" for directive in (*_OWN_SOURCES, *_OWN_FRAMES)]
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    # An invitation's address is a secret.
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def console_app(site: Site) -> Starlette:
    routes = [
        Route("/healthz", _health),
        # Pages are not compressed: their length would then tell of the secrets in them.
        Route("/static/{name}", asset, middleware=[Middleware(GZipMiddleware, compresslevel=4)]),
        *(route for part in _PARTS for route in part.ROUTES),
    ]
    app = Starlette(
        routes=routes,
        middleware=[Middleware(_with_headers)],
        exception_handlers={404: no_such_page, 405: no_such_page},
    )
    app.router.redirect_slashes = False  # It would believe the request's Host header.
    app.state.site = site
    return app


async def _health(_: Request) -> Response:
    return PlainTextResponse("ok\n")


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await app(scope, receive, sending)

    return wrapped
