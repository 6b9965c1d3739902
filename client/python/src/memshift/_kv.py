"""A prompt's KV as arrays, and the calls of the corrector."""

import contextlib
import hashlib
import struct
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import grpc
import ml_dtypes
import numpy
from numpy.typing import NDArray

from memshift._errors import error_of, from_grpc
from memshift._notes import Memory
from memshift._prompts import Prompt, memory_part, part_fields, plan_fields, prefill_fields
from memshift._ring import Ring
from memshift._rpc import Call, Line, nothing


@dataclass(frozen=True)
class KvLayout:
    layers: int
    kv_heads: int
    head_dim: int
    state_rows: int = 0  # that hold a hybrid's recurrent state


@dataclass(frozen=True)
class Plan:
    token_ids: list[int]
    memories: list[range]  # of `token_ids`
    layout: KvLayout
    model: str
    model_fingerprint: bytes


@dataclass(frozen=True)
class KvLayer:
    """Each array is [token, head, head_dim] in bfloat16. The keys are after RoPE.

    A sliding layer has zeros before the last token's window.
    """

    index: int
    keys: NDArray[Any]
    values: NDArray[Any]


@dataclass(frozen=True)
class StagedKv:
    """KV that the corrector holds for an engine to fetch."""

    ticket: str
    token_ids: Sequence[int]  # to give the engine; a session's dropped tokens are left out
    shared_salt: str = ""  # the engine's salt, if it is not `cache_salt`
    held_tokens: int = 0  # The engine has so many first rows, which a stream leaves as zeros.

    @property
    def cache_salt(self) -> str:
        fields = self.ticket.encode(), numpy.asarray(self.token_ids, "<i4").tobytes()
        return hashlib.sha256(b"".join(struct.pack("<Q", len(f)) + f for f in fields)).hexdigest()


@dataclass(frozen=True)
class Offer:
    """The corrector's reply to an engine that has told it its costs."""

    plan: Plan
    kv: StagedKv | None  # or the engine is to prefill
    exact_salt: str
    logits: NDArray[numpy.float32]  # only if `kv` leaves tokens out
    report: dict[str, Any]
    ending: Call[None] | None  # says that the answer has ended


def _read_plan(plan: Any) -> Plan:
    return Plan(
        list(plan.token_ids),
        [range(span.first_token, span.first_token + span.tokens) for span in plan.memories],
        KvLayout(
            plan.layout.layers, plan.layout.kv_heads, plan.layout.head_dim, plan.layout.state_rows
        ),
        plan.model,
        plan.model_fingerprint,
    )


def _read_report(report: Any) -> dict[str, Any]:
    """Its fields by their names, with times in seconds."""
    fields = {}
    for field in report.DESCRIPTOR.fields:
        value = getattr(report, field.name)
        if field.message_type is None:
            fields[field.name] = value
        elif field.message_type.name == "Duration":
            fields[field.name] = value.ToTimedelta().total_seconds()
        elif not hasattr(value, "DESCRIPTOR"):  # A list of messages.
            fields[field.name] = list(map(_read_report, value))
        elif report.HasField(field.name):
            fields[field.name] = _read_report(value)
    return fields


def _name(staged: StagedKv) -> dict[str, str]:
    return {
        "ticket": staged.ticket,
        "cache_salt": staged.cache_salt,
        "shared_salt": staged.shared_salt,
    }


def staged_fields(staged: StagedKv) -> dict[str, Any]:
    return {"staged": _name(staged), "held_tokens": staged.held_tokens, "dense": True}


def plan(prompt: Prompt) -> Call[Plan]:
    """A prompt's tokens, with nothing computed."""
    return Call("CorrectorService/Plan", plan_fields(prompt), _read_plan)


def warm(memories: Iterable[Memory | str], *, user: str = "", pin: bool | None = None) -> Call[int]:
    """Returns once the memories' KV is stored and hot, with the number that had to be built.

    With `pin`, True keeps it hot, and False lets it go again.
    """
    parts = [part_fields(memory_part(memory)) for memory in memories]
    return Call(
        "CorrectorService/Warm", {"user": user, "memories": parts, "pin": pin}, lambda r: r.encoded
    )


def stage(prompt: Prompt) -> Call[StagedKv]:
    """Computes a prompt, and holds its KV until `release` or for a minute."""
    return Call(
        "CorrectorService/Stage",
        prefill_fields(prompt),
        lambda reply: StagedKv(reply.kv.ticket, list(reply.token_ids)),
    )


def offer(fields: dict[str, Any]) -> Call[Offer]:
    """`fields` are those of a StageRequest."""

    def read(reply: Any) -> Offer:
        kv = StagedKv(reply.kv.ticket, list(reply.token_ids), reply.kv.shared_salt)
        ending = Call("CorrectorService/Release", {"kv": reply.answer}, nothing)
        return Offer(
            _read_plan(reply.plan),
            kv if kv.ticket else None,
            reply.plan.exact_salt,
            numpy.array(reply.logits, numpy.float32),
            _read_report(reply.report),
            ending if reply.answer.ticket else None,
        )

    return Call("CorrectorService/Stage", fields, read)


def confirm_load(staged: StagedKv, *, rank: int = 0, ranks: int = 1) -> Call[None]:
    """Says that one rank of an engine has its share of the KV in place."""
    fields = {"kv": _name(staged), "split": {"rank": rank, "ranks": ranks}}
    return Call("CorrectorService/ConfirmLoad", fields, nothing)


def release(staged: StagedKv) -> Call[bool]:
    """Frees the KV, and tells whether every rank of an engine had confirmed its load."""
    return Call("CorrectorService/Release", {"kv": _name(staged)}, lambda reply: reply.loaded)


def delete_session(id: str, *, user: str = "") -> Call[None]:
    """Drops a session's KV. One that does not exist is no error."""
    return Call("SessionService/DeleteSession", {"user": user, "id": id}, nothing)


class BlockOrder:
    """Follows a stream's blocks, of so many rows in each layer."""

    def __init__(self, header: Any, rows: int) -> None:
        self._layers = header.plan.layout.layers
        self._row_bytes = 4 * header.heads * header.plan.layout.head_dim
        self._rows = rows
        self._skipped = dict(enumerate(header.skipped_rows))
        self.layer, self._token = 0, self._skipped.get(0, 0)

    @property
    def is_whole(self) -> bool:
        return bool(self.layer == self._layers)

    def broken(self) -> Exception:
        return error_of("DATA_LOSS", f"the KV stream breaks off at layer {self.layer}")

    def take(self, block: Any) -> int:
        """The size of its payload. Raises an error unless it is the block that is due."""
        is_due = not self.is_whole and (block.layer, block.first_token) == (self.layer, self._token)
        if not is_due or not 0 < block.tokens <= self._rows - self._token:
            raise self.broken()
        self._token += block.tokens
        if self._token == self._rows:
            self.layer += 1
            self._token = self._skipped.get(self.layer, 0)
        return int(block.tokens * self._row_bytes)


class _Stream:
    """One Prefill call. `logits`, `state` and `report` are set once every layer has been read."""

    plan: Plan
    token_ids: list[int]  # of the rows, whose positions are their indices
    heads: range  # of the model's KV heads
    logits: NDArray[numpy.float32]
    state: NDArray[numpy.float32]  # a hybrid's before its last token, as [KV head, floats]
    report: dict[str, Any]

    def __init__(
        self, source: Prompt | StagedKv, rank: int, ranks: int, line: Line, timeout: float
    ) -> None:
        fields = prefill_fields(source) if isinstance(source, Prompt) else staged_fields(source)
        fields |= {"dense": True, "split": {"rank": rank, "ranks": ranks}}
        self._ring: Ring | None = None
        self._call: Any = None
        with contextlib.suppress(OSError):
            self._ring = Ring()
            fields["shared_ring"] = self._ring.offer()
        self._states: list[NDArray[Any]] = []
        self._ended = False
        with self._closing_on_error():
            self._call = Call("CorrectorService/Prefill", fields, nothing).start(line, timeout)

    def close(self) -> None:
        if self._call:
            self._call.cancel()
        if self._ring:
            self._ring.close()

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, grpc.RpcError):
                raise from_grpc(error) from None
            raise

    def _take_header(self, message: Any) -> None:
        if not message or not message.HasField("header"):
            raise error_of("DATA_LOSS", "the KV stream has no header")
        if self._ring:
            self._ring.unlink()
        header = message.header
        self.plan = _read_plan(header.plan)
        self.token_ids = ids = self.plan.token_ids
        if header.HasField("session"):
            spans = (ids[s.first_token : s.first_token + s.tokens] for s in header.session.sent)
            self.token_ids = [token for span in spans for token in span]
        self.heads = range(header.first_head, header.first_head + header.heads)
        rows = len(self.token_ids) + self.plan.layout.state_rows
        self._order = BlockOrder(header, rows)
        shape = 2, rows, len(self.heads), self.plan.layout.head_dim
        self._sides: NDArray[Any] = numpy.zeros(shape, "<u2")

    def _take(self, message: Any) -> Iterator[KvLayer]:
        if message and message.HasField("trailer") and self._order.is_whole:
            self.logits = numpy.array(message.trailer.logits, numpy.float32)
            by_head = numpy.stack(self._states).transpose(3, 0, 1, 2, 4).copy()
            self.state = by_head.reshape(len(self.heads), by_head[0].size).view("<f4")
            self.report = _read_report(message.trailer.report)
            self._ended = True
            return
        if not message:
            raise self._order.broken()
        self._copy(message.block)
        if self._order.layer > message.block.layer:
            tokens, state = numpy.split(self._sides, [len(self.token_ids)], axis=1)
            self._states.append(state.copy())
            self._sides = numpy.zeros(self._sides.shape, "<u2")
            yield KvLayer(message.block.layer, *tokens.view(ml_dtypes.bfloat16))

    def _copy(self, block: Any) -> None:
        size, payload = self._order.take(block), block.data
        if self._ring and block.HasField("ring_offset"):
            payload = self._ring.memory[block.ring_offset : block.ring_offset + size]
        if len(payload) != size:
            raise self._order.broken()
        rows = self._sides[:, block.first_token : block.first_token + block.tokens]
        rows[:] = numpy.frombuffer(payload, "<u2").reshape(rows.shape)
        if self._ring:
            self._ring.count_block()


class KvStream(_Stream):
    """A prompt's layers, each as soon as it is computed. After an error, use none of them."""

    def _open(self) -> "KvStream":
        with self._closing_on_error():
            self._take_header(next(self._call, None))
        return self

    def __iter__(self) -> Iterator[KvLayer]:
        with self._closing_on_error():
            while not self._ended:
                yield from self._take(next(self._call, None))
        self.close()

    def __enter__(self) -> "KvStream":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class AsyncKvStream(_Stream):
    """As KvStream."""

    async def _open(self) -> "AsyncKvStream":
        with self._closing_on_error():
            self._take_header(await self._call.read())
        return self

    async def __aiter__(self) -> AsyncIterator[KvLayer]:
        with self._closing_on_error():
            while not self._ended:
                for layer in self._take(await self._call.read()):
                    yield layer
        self.close()

    async def __aenter__(self) -> "AsyncKvStream":
        return self

    async def __aexit__(self, *error: object) -> None:
        self.close()
