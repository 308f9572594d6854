"""What the browser keeps for the console, sealed so that only the console can read or make it."""

import hmac
import json
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from starlette.requests import Request
from starlette.responses import Response

from pressrun.runtime.cipher import Cipher
from pressrun.runtime.errors import FailedPrecondition
from pressrun_console.settings import ConsoleSettings

_NOTICE_LIFE = timedelta(minutes=1)
_NOTICE_CHARACTERS = 400  # Sealed, it must fit a cookie's 4 KiB.


@dataclass(frozen=True, repr=False)
class Session:
    token: str
    made_for_session: bool
    """Then signing out revokes it. A token that the person brought is theirs to keep."""


class Cookies:
    """One request's cookies, and the changes that its response will make to them."""

    def __init__(self, request: Request, settings: ConsoleSettings, now: datetime) -> None:
        self._given = request.cookies
        self._now = now
        self._key = f"console cookies {settings.required('service_token')}"
        self._cipher = Cipher(self._key)
        self._changes: dict[str, tuple[str, int | None]] = {}
        behind_tls = (settings.public_url or "").startswith("https:")
        self._secure = behind_tls or request.url.scheme == "https"
        # No other host can set a __Host- cookie, but only HTTPS may have one. Ports share their
        # cookies, so each installation on a machine has names of its own.
        self._prefix = f"{'__Host-' if self._secure else ''}pressrun-{self._sign('name')[:8]}-"

    @property
    def session(self) -> Session | None:
        held = self._unseal("session")
        return Session(held[0], held[1] == "made") if held else None

    def begin_session(self, session: Session, until: datetime) -> None:
        self._seal("session", [session.token, "made" if session.made_for_session else ""], until)

    def end_session(self) -> None:
        self._changes["session"] = ("", 0)

    def leave_notice(self, text: str) -> None:
        self._seal("notice", [text[:_NOTICE_CHARACTERS]], self._now + _NOTICE_LIFE)

    def take_notice(self) -> str:
        if not (held := self._unseal("notice")):
            return ""
        self._changes["notice"] = ("", 0)
        return held[0]

    def form_token(self) -> str:
        """Shows that a form came from a page made for this browser, and for this session."""
        browser = self._given.get(f"{self._prefix}browser")
        if not browser:
            browser, _ = self._changes.setdefault("browser", (secrets.token_urlsafe(24), None))
        session = self.session
        return self._sign("form", browser, session.token if session else "")

    def apply_to(self, response: Response) -> None:
        for name, (value, seconds) in self._changes.items():
            # Lax, so that a link in an email opens signed in.
            response.set_cookie(
                self._prefix + name,
                value,
                max_age=seconds,
                secure=self._secure,
                httponly=True,
                samesite="lax",
            )

    def _sign(self, *parts: str) -> str:
        return hmac.new(self._key.encode(), json.dumps(parts).encode(), "sha256").hexdigest()

    def _seal(self, name: str, values: list[str], until: datetime) -> None:
        sealed = self._cipher.encrypt(json.dumps([name, until.timestamp(), values]).encode())
        self._changes[name] = (sealed.decode(), int((until - self._now).total_seconds()))

    def _unseal(self, name: str) -> list[str]:
        try:
            opened = self._cipher.decrypt(self._given.get(self._prefix + name, "").encode())
        except FailedPrecondition:
            return []
        sealed_as, until, values = json.loads(opened)
        return list(values) if sealed_as == name and until > self._now.timestamp() else []
