"""A local webhook that checks signatures as any receiver would."""

import base64
import queue
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from standardwebhooks import Webhook
from standardwebhooks.webhooks import WebhookVerificationError


@dataclass(frozen=True)
class Receiver:
    url: str
    secret: str
    received: "queue.Queue[Any]"
    """The bodies whose signatures were right."""


@contextmanager
def webhook_receiver() -> Iterator[Receiver]:
    secret = f"whsec_{base64.b64encode(secrets.token_bytes(24)).decode()}"
    received: queue.Queue[Any] = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                received.put(Webhook(secret).verify(body, dict(self.headers)))
            except WebhookVerificationError:
                self.send_error(HTTPStatus.UNAUTHORIZED)
            else:
                self.send_response(HTTPStatus.NO_CONTENT)
                self.end_headers()

        def log_message(self, format: str, *args: object) -> None:
            """Keeps the demo's output to its own lines."""

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield Receiver(f"http://127.0.0.1:{server.server_port}/reports", secret, received)
        finally:
            server.shutdown()
