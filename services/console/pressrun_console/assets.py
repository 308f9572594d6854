"""The style sheet, the script, the icon and the fonts."""

import hashlib
from functools import cache
from pathlib import Path

import pymupdf_fonts
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

_FOLDER = Path(__file__).with_name("static")
_FILES = {
    "console.css": "text/css",
    "console.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
# FiraGO, which PDF outputs are set in too.
_FONTS = {"regular.ttf": "figo", "bold.ttf": "figbo"}


@cache
def asset_version() -> str:
    """Goes into their addresses, so that browsers may keep them for good."""
    return hashlib.sha256(b"".join(map(_content, _FILES))).hexdigest()[:12]


def asset(request: Request) -> Response:
    name = request.path_params["name"]
    if name not in _FILES and name not in _FONTS:
        raise HTTPException(404)
    headers = {"Cache-Control": "public, max-age=31536000, immutable"}
    return Response(_content(name), headers=headers, media_type=_FILES.get(name, "font/ttf"))


@cache
def _content(name: str) -> bytes:
    if name in _FONTS:
        return bytes(pymupdf_fonts.myfont(_FONTS[name]))
    return (_FOLDER / name).read_bytes()
