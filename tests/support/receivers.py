"""Servers on loopback that take notifications: HTTP for webhooks and Slack, and SMTP with TLS.

with HttpReceiver() as receiver:               # the stack needs webhook_allow="127.0.0.0/8"
    hook = receiver.hook(503, 503)             # answers these first, and then 200
    Recipient(name="finance", webhook={"url": hook.url, "secret": hook.secret})
    (await hook.received(3))[0].verified()     # the JSON body, if its signature is right

with MailReceiver(folder) as mail:             # running_stack(folder, **mail.settings)
    (await mail.received("finance@example.com"))[0].message["Subject"]

They run on threads, so tests that are not async can read `hook.requests` and `mail.messages`.
"""

import asyncio
import base64
import email
import email.policy
import hmac
import json
import secrets
import ssl
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import trustme
from aiosmtpd.smtp import SMTP, AuthResult

from tests.support.stack import eventually

_LONGEST_HOLD_SECONDS = 60


class Authority:
    """A private certificate authority. `file` is for the setting delivery_ca_file."""

    def __init__(self, folder):
        self._ca = trustme.CA()
        folder.mkdir(parents=True, exist_ok=True)
        self.file = folder / f"ca-{secrets.token_hex(4)}.pem"
        self._ca.cert_pem.write_to_path(self.file)

    def server_context(self, *names):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._ca.issue_cert(*names or ("localhost", "127.0.0.1")).configure_cert(context)
        return context


@dataclass(frozen=True)
class Answer:
    status: int | None = 200
    """None hangs up instead."""
    headers: dict = field(default_factory=dict)
    body: bytes = b"ok"
    after: threading.Event | None = None
    """Holds the answer back until it is set."""


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict
    """With names in lower case."""
    body: bytes
    key: bytes

    @property
    def id(self):
        return self.headers["webhook-id"]

    def json(self):
        return json.loads(self.body)

    def verified(self, key=None):
        """Checked without the library that signed it."""
        signed = f"{self.id}.{self.headers['webhook-timestamp']}.".encode() + self.body
        digest = hmac.digest(key or self.key, signed, "sha256")
        assert self.headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"
        return self.json()


class Hook:
    """One URL of a receiver. Once `answers` are used up, it gives `then`."""

    def __init__(self, url, answers, then):
        self.url = url
        self.key = secrets.token_bytes(24)
        self.secret = f"whsec_{base64.b64encode(self.key).decode()}"
        self.answers = list(answers)
        self.then = then
        self.requests = []
        self.exchanges = []
        """Each request with its `Answer`."""

    async def received(self, count=1, seconds=20):
        return await _at_least(count, self.requests, seconds)

    def _answer(self, request):
        answer = self.answers.pop(0) if self.answers else self.then
        answer = answer if isinstance(answer, Answer) else Answer(answer)
        self.exchanges.append((request, answer))
        self.requests.append(request)
        return answer


class HttpReceiver:
    def __init__(self, tls=None, host="127.0.0.1", port=0):
        """`tls` is an `Authority.server_context()`."""
        self._hooks = hooks = {}
        self.connections = connections = []

        class Handler(BaseHTTPRequestHandler):
            def setup(self):
                connections.append(self.client_address)
                super().setup()

            def do_POST(self):
                hook = hooks[self.path.partition("?")[0]]
                body = self.rfile.read(int(self.headers["Content-Length"]))
                headers = {name.lower(): value for name, value in self.headers.items()}
                answer = hook._answer(Request(self.path, headers, body, hook.key))
                if answer.after:
                    answer.after.wait(_LONGEST_HOLD_SECONDS)
                if answer.status:
                    with suppress(OSError):
                        self._write(answer)

            def _write(self, answer):
                self.send_response(answer.status)
                for name, value in {"Content-Length": len(answer.body), **answer.headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(answer.body)

            def log_message(self, *args):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 512

        self._server = Server((host, port), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://{host}:{self.port}"

    def hook(self, *answers, then=200):
        """Each answer is a status or an `Answer`."""
        path = f"/hooks/{secrets.token_hex(8)}"
        self._hooks[path] = Hook(self.url + path, answers, then)
        return self._hooks[path]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()


@dataclass(frozen=True)
class Mail:
    sender: str
    recipients: list
    raw: bytes
    over_tls: bool

    @property
    def message(self):
        return email.message_from_bytes(self.raw, policy=email.policy.default)


class MailReceiver:
    """Takes mail after a login. `tls` is "starttls", "implicit", or None for neither."""

    user = "reports@example.com"
    password = "p@ss/word?#1"

    def __init__(self, folder, tls="starttls", authority=None):
        self.authority = authority or Authority(folder)
        self.messages = defaultdict(list)
        """By address."""
        self.refusals = defaultdict(list)
        """By address: replies to RCPT, such as "450 busy", to give before taking its mail."""
        self.data_refusals = defaultdict(list)
        """Likewise, for the end of DATA."""
        self._tls = tls
        self._context = self.authority.server_context()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    @property
    def settings(self):
        scheme = "smtps" if self._tls == "implicit" else "smtp"
        login = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}@" if self._tls else ""
        return {
            "smtp_url": f"{scheme}://{login}127.0.0.1:{self.port}",
            "mail_from": "Reports <reports@example.com>",
            "delivery_ca_file": str(self.authority.file),
        }

    async def received(self, address, count=1, seconds=20):
        return await _at_least(count, self.messages[address], seconds)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self.refusals[address]:
            return self.refusals[address].pop(0)
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if refusals := self.data_refusals[envelope.rcpt_tos[0]]:
            return refusals.pop(0)
        over_tls = server.transport.get_extra_info("ssl_object") is not None
        mail = Mail(envelope.mail_from, envelope.rcpt_tos, envelope.content, over_tls)
        for address in envelope.rcpt_tos:
            self.messages[address].append(mail)
        return "250 OK"

    def __enter__(self):
        self._thread.start()
        implicit = self._context if self._tls == "implicit" else None
        self._server = self._run(
            self._loop.create_server(self._session, "127.0.0.1", 0, ssl=implicit)
        )
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def __exit__(self, *error):
        self._run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _close(self):
        self._server.close()
        sessions = asyncio.all_tasks() - {asyncio.current_task()}
        for task in sessions:
            task.cancel()
        await asyncio.gather(*sessions, return_exceptions=True)

    def _session(self):
        starts_tls = self._tls == "starttls"
        return SMTP(
            self,
            hostname="localhost",
            tls_context=self._context if starts_tls else None,
            require_starttls=starts_tls,
            authenticator=self._authenticate,
            auth_required=starts_tls,
            # aiosmtpd counts only STARTTLS as TLS.
            auth_require_tls=self._tls != "implicit",
            loop=self._loop,
        )

    def _authenticate(self, server, session, envelope, mechanism, given):
        is_right = (given.login.decode(), given.password.decode()) == (self.user, self.password)
        return AuthResult(success=is_right, handled=False)


async def _at_least(count, arrivals, seconds):
    async def enough():
        return len(arrivals) >= count

    await eventually(enough, seconds)
    return list(arrivals)
