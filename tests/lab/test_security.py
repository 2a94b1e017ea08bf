"""Request validation. Every request is sent to the server that the fixture started."""

import http.client
import socket
from urllib.parse import urlsplit

import pytest

from conca.lab import security

WEBSOCKET_HEADERS = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def send_request(server, headers, path="/", method="GET"):
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=120)
    try:
        connection.request(method, path, headers=headers)
        return connection.getresponse()
    finally:
        connection.close()


def test_server_binds_to_loopback_and_sends_content_security_policy(server):
    assert urlsplit(server.url).hostname == "127.0.0.1"  # The URL comes from `getsockname`.
    response = send_request(server, {"Host": "localhost:9000", "Origin": "http://localhost:9000"})
    assert response.status == 200
    assert response.headers["Content-Security-Policy"].startswith("default-src 'self'")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.invalid"},
        {"Host": "localhost.other.invalid"},
        {"Origin": "http://other.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
    ids=str,
)
def test_server_rejects_foreign_host_or_origin(server, headers):
    websocket_path = "/_nicegui_ws/socket.io/?EIO=4&transport=websocket"
    assert send_request(server, WEBSOCKET_HEADERS, websocket_path).status == 101
    assert send_request(server, WEBSOCKET_HEADERS | headers, websocket_path).status == 403
    assert send_request(server, headers).status == 403


def test_server_rejects_oversized_upload_before_reading_body(server):
    assert send_request(server, {"Content-Length": str(2**31)}, method="POST").status == 413
    assert send_request(server, {"Transfer-Encoding": "chunked"}, method="POST").status == 411


def test_port_in_use_is_an_error_only_if_explicit(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = occupied_socket.getsockname()[1]
        with pytest.raises(ValueError, match=f"port {port}.*another port"):
            security.create_listener(port)
        monkeypatch.setattr(security, "DEFAULT_PORT", port)
        with security.create_listener(None) as listener:
            assert listener.getsockname()[1] != port
