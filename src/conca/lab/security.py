"""Restriction of the lab to the local machine: a loopback socket and request validation."""

import contextlib
import os
import re
import socket
from http import HTTPStatus
from typing import NamedTuple

lazy from starlette.types import ASGIApp, Message, Receive, Scope, Send

from conca.utils.exceptions import ParameterError

DEFAULT_PORT = 8765
MAX_UPLOAD_BYTES = 2**30

# Allowance for the multipart encoding around an uploaded file.
_MULTIPART_OVERHEAD_BYTES = 2**16
# Accepts any port, because an SSH tunnel may change it.
_LOOPBACK_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
# Vue requires inline and evaluated scripts. This server is the only permitted origin.
_CONTENT_SECURITY_POLICY = (
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob: ws://{host}; "
    "form-action 'none'; frame-ancestors 'none'"
)


class _Rejection(NamedTuple):
    status: HTTPStatus
    message: str


def create_listener(port: int | None) -> socket.socket:
    """Return a listening socket on the loopback interface.

    With `port=None`, bind `DEFAULT_PORT`, or any free port if that one is in use.
    """
    if port is None:
        with contextlib.suppress(ParameterError):
            return create_listener(DEFAULT_PORT)
    try:
        listener = socket.create_server(("127.0.0.1", port or 0))
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        problem = f"{port} cannot be bound ({reason}): choose another port"
        raise ParameterError("port", problem) from error
    # Accepted connections inherit this option. Without it, Nagle's algorithm can delay a small
    # response by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def get_url(listener: socket.socket) -> str:
    """Return the HTTP URL of the address that `listener` is bound to."""
    host, port = listener.getsockname()
    return f"http://{host}:{port}/"


class LocalOnlyMiddleware:
    """ASGI middleware that rejects cross-site requests and adds a content security policy."""

    def __init__(self, application: ASGIApp) -> None:
        self._application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._application(scope, receive, send)
            return
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        rejection = _find_rejection(headers)
        if rejection is None:
            await self._application(scope, receive, _add_security_policy(send, headers["host"]))
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await _send_rejection(send, rejection)


def _find_rejection(headers: dict[str, str]) -> _Rejection | None:
    """Return the error response for a request with `headers`, or None if it is acceptable.

    Any website open in the user's browser can send requests to the loopback interface, but its
    domain then appears in the Host or Origin header.
    """
    host = headers.get("host", "")
    if not _LOOPBACK_HOST_PATTERN.fullmatch(host):
        return _Rejection(HTTPStatus.FORBIDDEN, "The lab answers only at 127.0.0.1 or localhost.")
    expected_origin = f"http://{host}"
    if headers.get("origin", expected_origin) != expected_origin:
        return _Rejection(HTTPStatus.FORBIDDEN, "The lab answers only its own page.")
    if "transfer-encoding" in headers:
        return _Rejection(HTTPStatus.LENGTH_REQUIRED, "An upload must state its length.")
    if int(headers.get("content-length", 0)) > MAX_UPLOAD_BYTES + _MULTIPART_OVERHEAD_BYTES:
        return _Rejection(HTTPStatus.CONTENT_TOO_LARGE, "This upload is above the limit of 1 GiB.")
    return None


def _add_security_policy(send: Send, host: str) -> Send:
    """Wrap `send` so that every HTTP response has a Content-Security-Policy header."""
    header = (b"content-security-policy", _CONTENT_SECURITY_POLICY.format(host=host).encode())

    async def send_with_policy(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message.get("headers", []), header]
        await send(message)

    return send_with_policy


async def _send_rejection(send: Send, rejection: _Rejection) -> None:
    headers = [(b"content-type", b"text/plain")]
    await send({"type": "http.response.start", "status": int(rejection.status), "headers": headers})
    await send({"type": "http.response.body", "body": rejection.message.encode()})
