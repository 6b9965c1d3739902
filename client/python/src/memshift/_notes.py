"""Notes, and the calls of the memory API."""

import json
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

import grpc

from memshift._errors import MemshiftError, error_of
from memshift._rpc import Call, nothing

_OUTCOMES = ["refused", "created", "updated", "unchanged"]
_CODES = {code.value[0]: code.name for code in grpc.StatusCode}


@dataclass(frozen=True, kw_only=True)
class Memory:
    """A stored note. It has a `user` or a `space`."""

    id: str
    text: str
    user: str | None
    space: str | None
    metadata: dict[str, Any]
    create_time: datetime
    update_time: datetime
    etag: str


@dataclass(frozen=True)
class NewMemory:
    text: str
    user: str | None = field(default=None, kw_only=True)
    space: str | None = field(default=None, kw_only=True)
    id: str | None = field(default=None, kw_only=True)
    metadata: Mapping[str, Any] | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class PutResult:
    id: str
    etag: str
    outcome: str  # "created", "updated", "unchanged" or "refused"
    error: MemshiftError | None


@dataclass(frozen=True)
class Hit:
    memory: Memory
    score: float


def _owner(user: str | None, space: str | None) -> dict[str, str | None]:
    if (user is None) == (space is None):
        raise ValueError("name either a user or a space")
    return {"user": user, "space": space}


def _to_message(memory: NewMemory) -> dict[str, Any]:
    metadata = memory.metadata and json.dumps(dict(memory.metadata), ensure_ascii=False)
    return {
        "owner": _owner(memory.user, memory.space),
        # Chosen here, so that a retry replaces the note and makes no second one.
        "id": memory.id or uuid.uuid4().hex,
        "text": memory.text,
        "metadata": metadata or "",
    }


def _from_message(message: Any) -> Memory:
    return Memory(
        id=message.id,
        text=message.text,
        user=message.owner.user or None,
        space=message.owner.space or None,
        metadata=json.loads(message.metadata or "{}"),
        create_time=message.create_time.ToDatetime(timezone.utc),
        update_time=message.update_time.ToDatetime(timezone.utc),
        etag=message.etag,
    )


def put(
    text: str,
    *,
    user: str | None = None,
    space: str | None = None,
    id: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    encode: bool = True,
) -> Call[Memory]:
    """Creates or replaces a note. Without `encode`, its KV is built at its first use."""
    memory = _to_message(NewMemory(text, user=user, space=space, id=id, metadata=metadata))
    fields = {"memory": memory, "skip_encoding": not encode}
    return Call("MemoryService/PutMemory", fields, lambda reply: _from_message(reply.memory))


def put_many(memories: Iterable[NewMemory], *, encode: bool = True) -> Call[list[PutResult]]:
    """Puts up to 1,000 notes with one disk sync. An invalid one is refused alone."""

    def read(result: Any) -> PutResult:
        code = result.error_code
        error = error_of(_CODES[code], result.error_message) if code else None
        return PutResult(result.id, result.etag, _OUTCOMES[result.outcome], error)

    fields = {"memories": list(map(_to_message, memories)), "skip_encoding": not encode}
    return Call("MemoryService/BatchPutMemories", fields, lambda r: list(map(read, r.results)))


def get(id: str, *, user: str | None = None, space: str | None = None) -> Call[Memory]:
    fields = {"owner": _owner(user, space), "id": id}
    return Call("MemoryService/GetMemory", fields, lambda reply: _from_message(reply.memory))


def get_many(
    ids: Iterable[str], *, user: str | None = None, space: str | None = None
) -> Call[list[Memory]]:
    """Up to 1,000 notes as of one moment, or NotFoundError if any is unknown."""
    fields = {"names": [{"owner": _owner(user, space), "id": id} for id in ids]}
    return Call(
        "MemoryService/BatchGetMemories", fields, lambda r: list(map(_from_message, r.memories))
    )


def page(
    user: str | None, space: str | None, size: int, token: str
) -> Call[tuple[list[Memory], str]]:
    return Call(
        "MemoryService/ListMemories",
        {"owner": _owner(user, space), "page_size": size, "page_token": token},
        lambda reply: (list(map(_from_message, reply.memories)), reply.next_page_token),
    )


def delete(id: str, *, user: str | None = None, space: str | None = None) -> Call[None]:
    """Deletes a note and its KV, or raises NotFoundError."""
    fields = {"owner": _owner(user, space), "id": id}
    return Call("MemoryService/DeleteMemory", fields, nothing, if_gone=nothing)


def search(
    query: str, *, user: str | None = None, space: str | None = None, limit: int = 10
) -> Call[list[Hit]]:
    """The notes that best match some keywords."""
    return Call(
        "MemoryService/SearchMemories",
        {"owner": _owner(user, space), "query": query, "limit": limit},
        lambda reply: [Hit(_from_message(hit.memory), hit.score) for hit in reply.hits],
    )
