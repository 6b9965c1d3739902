"""Notes, and the calls of the memory API."""

import json
import math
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
    expire_time: datetime | None
    etag: str


@dataclass(frozen=True)
class NewMemory:
    text: str
    user: str | None = field(default=None, kw_only=True)
    space: str | None = field(default=None, kw_only=True)
    id: str | None = field(default=None, kw_only=True)
    metadata: Mapping[str, Any] | None = field(default=None, kw_only=True)
    expire_time: datetime | None = field(default=None, kw_only=True)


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


@dataclass(frozen=True)
class Usage:
    notes: int
    bytes: int  # of their texts and metadata


@dataclass(frozen=True)
class Erasure:
    """A receipt, as memory.proto describes it."""

    id: str
    erase_time: datetime
    notes: int
    confirmed_processes: int
    lapsed_processes: int
    unreached: list[str]


def _json(fields: Mapping[str, Any] | None) -> str:
    return json.dumps(dict(fields), ensure_ascii=False) if fields else ""


def _write(fields: dict[str, Any]) -> dict[str, Any]:
    """With an id that its retries share, so that it happens once."""
    return fields | {"request_id": uuid.uuid4().hex}


def _owner(user: str | None, space: str | None) -> dict[str, str | None]:
    if (user is None) == (space is None):
        raise ValueError("name either a user or a space")
    return {"user": user, "space": space}


def _to_message(memory: NewMemory) -> dict[str, Any]:
    expiry = memory.expire_time and {"seconds": math.ceil(memory.expire_time.timestamp())}
    return {
        "owner": _owner(memory.user, memory.space),
        "id": memory.id,
        "text": memory.text,
        "metadata": _json(memory.metadata),
        "expire_time": expiry,
    }


def _from_message(message: Any) -> Memory:
    expires = message.HasField("expire_time")
    return Memory(
        id=message.id,
        text=message.text,
        user=message.owner.user or None,
        space=message.owner.space or None,
        metadata=json.loads(message.metadata or "{}"),
        create_time=message.create_time.ToDatetime(timezone.utc),
        update_time=message.update_time.ToDatetime(timezone.utc),
        expire_time=message.expire_time.ToDatetime(timezone.utc) if expires else None,
        etag=message.etag,
    )


def put(
    text: str,
    *,
    user: str | None = None,
    space: str | None = None,
    id: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    expire_time: datetime | None = None,
    if_etag: str | None = None,
    if_absent: bool = False,
    encode: bool = True,
) -> Call[Memory]:
    """Creates or replaces a note. Without `encode`, its KV is built at its first use.

    Raises ConflictError unless the note is as `if_etag` or `if_absent` expects.
    """
    if if_absent and if_etag is not None:
        raise ValueError("a note cannot both be absent and have an etag")
    memory = NewMemory(
        text, user=user, space=space, id=id, metadata=metadata, expire_time=expire_time
    )
    condition = {"if_absent": True} if if_absent else {"if_etag": if_etag}
    fields = _write({"memory": _to_message(memory), "skip_encoding": not encode, **condition})
    return Call("MemoryService/PutMemory", fields, lambda reply: _from_message(reply.memory))


def put_many(memories: Iterable[NewMemory], *, encode: bool = True) -> Call[list[PutResult]]:
    """Puts up to 1,000 notes with one disk sync. An invalid one is refused alone."""

    def read(result: Any) -> PutResult:
        code = result.error_code
        error = error_of(_CODES[code], result.error_message) if code else None
        return PutResult(result.id, result.etag, _OUTCOMES[result.outcome], error)

    fields = _write({"memories": list(map(_to_message, memories)), "skip_encoding": not encode})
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
    user: str | None, space: str | None, size: int, token: str, filter: Mapping[str, Any] | None
) -> Call[tuple[list[Memory], str]]:
    return Call(
        "MemoryService/ListMemories",
        {
            "owner": _owner(user, space),
            "page_size": size,
            "page_token": token,
            "metadata_filter": _json(filter),
        },
        lambda reply: (list(map(_from_message, reply.memories)), reply.next_page_token),
    )


def delete(
    id: str, *, user: str | None = None, space: str | None = None, if_etag: str | None = None
) -> Call[None]:
    """Deletes a note and its KV, or raises NotFoundError."""
    fields = _write({"owner": _owner(user, space), "id": id, "if_etag": if_etag})
    return Call("MemoryService/DeleteMemory", fields, nothing)


def search(
    query: str,
    *,
    user: str | None = None,
    space: str | None = None,
    limit: int = 10,
    filter: Mapping[str, Any] | None = None,
) -> Call[list[Hit]]:
    """The notes that best match some keywords, of those whose metadata has `filter`'s fields."""
    return Call(
        "MemoryService/SearchMemories",
        {
            "owner": _owner(user, space),
            "query": query,
            "limit": limit,
            "metadata_filter": _json(filter),
        },
        lambda reply: [Hit(_from_message(hit.memory), hit.score) for hit in reply.hits],
    )


def usage(*, user: str | None = None, space: str | None = None) -> Call[Usage]:
    """Of an owner, or with none of the whole tenant."""
    fields = {} if user is None and space is None else {"owner": _owner(user, space)}
    return Call("MemoryService/GetUsage", fields, lambda reply: Usage(reply.notes, reply.bytes))


def erase(*, user: str | None = None, space: str | None = None) -> Call[Erasure]:
    """Removes an owner's notes, KV and sessions from every cache and file."""

    def read(reply: Any) -> Erasure:
        time = reply.erase_time.ToDatetime(timezone.utc)
        processes = reply.confirmed_processes, reply.lapsed_processes
        return Erasure(reply.id, time, reply.notes, *processes, list(reply.unreached))

    return Call("MemoryService/EraseOwner", {"owner": _owner(user, space)}, read, slow=True)


def set_encoding_context(text: str) -> Call[None]:
    """Invented notes in the shape of the tenant's own, or "" for the corrector's."""
    return Call("MemoryService/SetEncodingContext", {"text": text}, nothing)
