"""Odd HTTP on every role's port, as raw bytes on loopback."""

import contextlib
import gzip
import json
import re
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from gpu_check import shapes
from support.clients import chat_body, http
from support.processes import Server, run

CHAT, GET = "/v1/chat/completions", "/v1/memory/GetUsage"
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
MIB = 1 << 20


@pytest.fixture(scope="module")
def roles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roles")
    model = [
        "--model",
        shapes.write_model(shapes.SMALL, folder / "m"),
        "--random-weights",
        "--kv-pool",
        "16MiB",
    ]
    with ExitStack() as stack:
        store = stack.enter_context(Server("store", "--data", folder / "data"))
        corrector = stack.enter_context(Server("corrector", "--store", store.grpc, *model))
        worker = stack.enter_context(
            Server("worker", "--corrector", corrector.grpc, *model, grpc=None)
        )
        yield {"store": store, "corrector": corrector, "worker": worker}


@pytest.fixture(params=["store", "corrector", "worker"])
def port(request, roles):
    """A server, and the route of it that takes a body."""
    return roles[request.param], GET if request.param == "store" else CHAT


def connect(server):
    host, number = server.http.rsplit(":", 1)
    return socket.create_connection((host, int(number)), timeout=60)


def statuses(server, data):
    """Of every response that comes before the server closes the connection."""
    with connect(server) as connection:
        with contextlib.suppress(ConnectionError):
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
        reply = connection.makefile("rb").read()
    return [int(code) for code in re.findall(rb"HTTP/1\.1 (\d{3}) ", reply)]


def request(path, *headers, method="POST", body=b""):
    return (
        "\r\n".join([f"{method} {path} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()
        + body
    )


@contextlib.contextmanager
def growing_at_most(server, most):
    def read(name):
        text = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(re.search(rf"{name}:\s+(\d+)", text)[1]) << 10

    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    before, start = read("VmRSS"), time.monotonic()
    yield
    print(f"{(read('VmHWM') - before) / 1e6:.1f} MB in {time.monotonic() - start:.3f} s")
    assert read("VmHWM") - before < most


@pytest.mark.parametrize(
    ("method", "headers"),
    [
        (
            "POST",
            [f"Content-Length: {len(HEALTH)}", "Content-Type: multipart/form-data; boundary=x"],
        ),
        ("POST", [f"Content-Length: {len(HEALTH)}", "Content-Encoding: gzip"]),
        ("POST", ["Content-Length: 0", f"Content-Length: {len(HEALTH)}"]),
        ("POST", ["Content-Length: -1"]),
        ("POST", ["Content-Length: 1e3"]),
        ("POST", ["Content-Length: 99999999999999999999999"]),
        ("POST", [f"Content-Length: {17 * MIB}"]),
        ("POST", ["Transfer-Encoding: gzip"]),
        ("POST", ["Transfer-Encoding: chunked"]),
        ("POST", ["Transfer-Encoding: chunked", "Content-Length: 4"]),
        ("POST", ["No colon here"]),
        ("GET", [f"Content-Length: {len(HEALTH)}"]),
        ("BREW", [f"Content-Length: {len(HEALTH)}"]),
        ("PO ST", []),
    ],
)
def test_a_refused_body_is_never_taken_for_a_request(port, method, headers):
    server, path = port
    (status,) = statuses(server, request(path, *headers, method=method, body=HEALTH))
    assert 400 <= status < 500


def test_requests_that_end_cleanly_share_a_connection(port):
    server, _ = port
    odd = [request("/healthz", method=method) for method in ("HEAD", "DELETE", "OPTIONS")]
    assert statuses(server, b"".join([*odd, request("/%ff%00"), HEALTH])) == [
        200,
        405,
        405,
        404,
        200,
    ]
    assert statuses(server, b"GET /healthz?a=b HTTP/1.0\r\n\r\n" + HEALTH) == [200]


def test_chunks_and_an_expected_continue_are_taken(roles):
    headers = [
        "Content-Type: application/json",
        "Transfer-Encoding: chunked",
        "Expect: 100-continue",
    ]
    data = request(GET, *headers, body=b"1\r\n{\r\n1\r\n}\r\n0\r\n\r\n")
    assert statuses(roles["store"], data + HEALTH) == [100, 200, 200]


def test_what_the_head_rules_out_costs_no_memory(port):
    server, path = port
    bomb = gzip.compress(bytes(160 * MIB), 1)
    with growing_at_most(server, 16e6):
        for route, body in ("/nowhere", bomb), (path, bomb), ("/nowhere", bytes(16 * MIB)):
            headers = [
                f"Content-Length: {len(body)}",
                "Content-Encoding: gzip",
                "Content-Type: application/json",
            ]
            assert statuses(server, request(route, *headers, body=body))[0] in (404, 415)
        assert statuses(server, request(path, *["A: " + "b" * 999] * 40_000)) == [431]


def test_a_missing_key_is_refused_before_the_body_comes(tier, tiny, tmp_path):
    run("key", "add", "--keys", tmp_path / "keys", "--tenant", "a")
    server = tier.start("serve", "--keys", tmp_path / "keys", "--random-weights", model=tiny)
    for path in CHAT, GET:
        with growing_at_most(server, 16e6), connect(server) as connection:
            connection.sendall(request(path, f"Content-Length: {16 * MIB}", "Expect: 100-continue"))
            assert connection.recv(12) == b"HTTP/1.1 401"


@pytest.mark.parametrize(
    "make",
    [
        lambda size: json.dumps(chat_body("a " * (size // 2))),
        lambda size: json.dumps(
            chat_body("a " * (size // 2), memshift={"session": "s", "kv_budget": 99})
        ),
        lambda size: json.dumps(chat_body("\n" * (size // 2))),
        lambda size: json.dumps(chat_body("a", metadata=[{}] * (size // 4))),
        lambda size: json.dumps(chat_body(*["a" * 999] * (size // 1030))),
        lambda size: " " * size + "{}",
    ],
    ids=["text", "session", "escapes", "values", "parts", "blanks"],
)
def test_the_largest_chat_costs_at_most_four_times_its_size(roles, make):
    body = make(16 * MIB - 999)
    with growing_at_most(roles["worker"], 4 * 16 * MIB):
        assert http(roles["worker"], "POST", CHAT, data=body).status_code == 400


def test_idle_and_slow_connections_keep_nobody_out_and_outlast_a_pause(roles):
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(roles["worker"])) for _ in range(400)]
        for connection in connections[1::2]:
            connection.sendall(b"GET /hea")
        assert statuses(roles["worker"], HEALTH) == [200]
        assert connections[1].recv(99) == b""  # Its head took too long.
        connections[0].sendall(HEALTH)
        assert connections[0].recv(12) == b"HTTP/1.1 200"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.example:80"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "LocalHost:1", "Origin": "http://[::1]:3000"}, 200),
        ({"Accept-Encoding": "br"}, 200),
    ],
)
def test_without_keys_a_web_page_gets_nothing(roles, headers, status):
    plain = {"Content-Type": "text/plain"} | headers
    chat = http(roles["worker"], "POST", CHAT, data=json.dumps(chat_body("a")), headers=plain)
    usage = http(roles["store"], "POST", GET, json={}, headers=headers)
    assert (chat.status_code, usage.status_code) == (status, status)
    assert "Content-Encoding" not in usage.headers


def test_a_server_that_is_open_on_purpose_takes_any_host_but_no_page(tier):
    store = tier.start("store", "--allow-no-keys")
    assert http(store, "POST", GET, json={}, headers={"Host": "store"}).ok
    assert http(store, "POST", GET, json={}, headers={"Origin": "http://store"}).status_code == 403
