"""The worker's HTTP API."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import httpx

from memshift._errors import MemshiftError, error_of
from memshift._prompts import Json

END = "data: [DONE]"
_CODES = {
    "invalid_value": "INVALID_ARGUMENT",
    "context_length_exceeded": "OUT_OF_RANGE",
    "invalid_api_key": "UNAUTHENTICATED",
    "permission_denied": "PERMISSION_DENIED",
    "aborted": "ABORTED",
    "not_found": "NOT_FOUND",
    "resource_exhausted": "RESOURCE_EXHAUSTED",
    "unavailable": "UNAVAILABLE",
    "timeout": "DEADLINE_EXCEEDED",
}


def request(worker: str, messages: Sequence[Json], fields: Json, timeout: float) -> httpx.Request:
    return httpx.Request(
        "POST",
        worker.removesuffix("/").removesuffix("/v1") + "/v1/chat/completions",
        json={"messages": messages, **fields},
        extensions={"timeout": httpx.Timeout(timeout).as_dict()},
    )


@contextlib.contextmanager
def translating_errors() -> Iterator[None]:
    try:
        yield
    except httpx.TransportError as error:
        code = "DEADLINE_EXCEEDED" if isinstance(error, httpx.TimeoutException) else "UNAVAILABLE"
        raise error_of(code, f"no answer from the worker: {error!r}") from None


def _error(body: Json) -> MemshiftError:
    return error_of(_CODES.get(body["error"]["code"], "INTERNAL"), body["error"]["message"])


def refusal(response: httpx.Response) -> MemshiftError:
    try:
        return _error(response.json())
    except (ValueError, KeyError, TypeError):  # A proxy in front of the worker has answered.
        code = "UNAVAILABLE" if response.status_code in (429, 502, 503) else "UNKNOWN"
        return error_of(code, f"{response.url} answers with status {response.status_code}")


class Events:
    """Cuts a stream into chunks. httpx's own lines also end at U+2028, which JSON leaves bare."""

    def __init__(self) -> None:
        self._pending = b""
        self._ended = False

    def push(self, data: bytes) -> Iterator[dict[str, Any]]:
        *lines, self._pending = (self._pending + data).split(b"\n")
        for line in map(bytes.decode, lines):
            if line == END:
                self._ended = True
            elif line.startswith("data: "):
                chunk = json.loads(line.removeprefix("data: "))
                if "error" in chunk:
                    raise _error(chunk)
                yield chunk

    def finish(self) -> None:
        if not self._ended:
            raise error_of("UNAVAILABLE", "the answer was cut off")
