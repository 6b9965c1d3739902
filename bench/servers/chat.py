"""A server with an empty data folder and no audits, to chat with greedily."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from servers import engines
from servers.process import Running


class Server:
    def __init__(self, running: Running, http: httpx.Client) -> None:
        self.running, self.http = running, http

    def chat(self, messages: list[Any], max_tokens: int = 1, **fields: Any) -> Any:
        body = {"messages": messages, "max_tokens": max_tokens, "temperature": 0} | fields
        return self.http.post("/v1/chat/completions", json=body).raise_for_status().json()

    def await_encoding(self) -> None:
        while "memshift_corrector_encode_queue 0\n" not in self.http.get("/metrics").text:
            time.sleep(0.05)


@contextmanager
def serve(model: object, *flags: object) -> Iterator[Server]:
    flags = "--audit-rate", 0, *flags
    with (
        tempfile.TemporaryDirectory() as data,
        engines.memshift(
            "serve", "--model", model, "--data", data, "--grpc", "127.0.0.1:0", *flags
        ) as running,
        httpx.Client(base_url=running.url, timeout=600, trust_env=False) as http,
    ):
        yield Server(running, http)
