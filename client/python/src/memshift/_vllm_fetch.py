"""Staged KV, block by block, as tensors over the memory that the corrector has put it in."""

import contextlib
import threading
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from vllm.logger import init_logger

from memshift import Client, StagedKv, _cuda_ipc
from memshift._kv import BlockOrder, staged_fields
from memshift._ring import Ring
from memshift._rpc import Call, nothing

FETCH_SECONDS = 30
REFUSAL_SECONDS = 600  # without CUDA IPC, after it has failed
NONCE_BYTES = 16
MOST_DEVICE_RINGS = 6  # as many as a corrector has on a GPU

_logger = init_logger("vllm.memshift")


@dataclass
class Block:
    layer: int
    first_token: int
    sides: torch.Tensor  # [key or value, token, head, head_dim] in bfloat16


class DeviceRings:
    """The corrector's rings that this process has open. Threads may share it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._by_nonce: dict[bytes, torch.Tensor] = {}
        self._readers: dict[bytes, int] = {}
        self._next_try = 0.0

    def may_work(self) -> bool:
        return _cuda_ipc.can_open(self._device) and time.monotonic() >= self._next_try

    @contextlib.contextmanager
    def reading(self, offer: Any) -> Iterator[torch.Tensor]:
        with self._lock:
            memory = self._by_nonce.pop(offer.nonce, None)
            self._by_nonce[offer.nonce] = memory = self._open(offer) if memory is None else memory
            self._readers[offer.nonce] = self._readers.get(offer.nonce, 0) + 1
            # An open ring keeps the memory of a corrector that has ended.
            for nonce in list(self._by_nonce)[:-MOST_DEVICE_RINGS]:
                if self._readers[nonce] == 0:
                    del self._readers[nonce]
                    _cuda_ipc.close_memory(self._by_nonce.pop(nonce))
        try:
            yield memory
        finally:
            with self._lock:
                self._readers[offer.nonce] -= 1

    def _open(self, offer: Any) -> torch.Tensor:
        try:
            memory = _cuda_ipc.open_memory(offer.cuda_ipc_handle, offer.size, self._device)
            if bytes(memory[:NONCE_BYTES].tolist()) == offer.nonce:
                return memory
            _cuda_ipc.close_memory(memory)
            raise OSError("the handle names other memory than the corrector's")
        except Exception as error:
            self._next_try = time.monotonic() + REFUSAL_SECONDS
            _logger.warning("KV goes through the host for now: %s", error)
            raise IpcRefused from error


class IpcRefused(Exception):
    pass


class Fetcher:
    """For one rank. Threads may share it."""

    def __init__(
        self,
        client: Client,
        split: dict[str, int],
        shape: tuple[int, int, int],
        device: torch.device,
    ) -> None:
        """`shape` is the rank's layers, KV heads and head_dim."""
        self._client = client
        self._split = split
        self._shape = shape
        self._device_rings = DeviceRings(device)
        self._own = threading.local()  # A new ring costs both sides its pages' first touch.

    def blocks(self, staged: StagedKv) -> Generator[Block, None, None]:
        """Each is valid until the next is asked for. After an error, use none of them."""
        try:
            yield from self._stream(staged, self._device_rings.may_work())
        except IpcRefused:
            yield from self._stream(staged, by_ipc=False)

    def _stream(self, staged: StagedKv, by_ipc: bool) -> Iterator[Block]:
        fields = staged_fields(staged) | {"split": self._split, "takes_cuda_ipc": by_ipc}
        with contextlib.ExitStack() as stack:
            ring = stack.enter_context(self._ring())
            if ring:
                fields["shared_ring"] = ring.offer()
            line = self._client._line(self._client._corrector)
            call = Call("CorrectorService/Prefill", fields, nothing).start(line, FETCH_SECONDS)
            stack.callback(call.cancel)
            header = next(call).header
            layout = header.plan.layout
            if (layout.layers, header.heads, layout.head_dim) != self._shape:
                raise ValueError(f"the corrector runs another model, {header.plan.model}")
            memories = {}
            if ring:
                ring.unlink()
                self._own.reusable = header.uses_shared_ring
                memories["ring_offset"] = torch.frombuffer(ring.memory, dtype=torch.uint8)
            if header.HasField("device_memory"):
                reading = self._device_rings.reading(header.device_memory)
                memories["device_offset"] = stack.enter_context(reading)
            order = BlockOrder(header, len(staged.token_ids))
            while not order.is_whole:
                block = next(call).block
                size, way = order.take(block), block.WhichOneof("payload")
                if way == "data":
                    payload = torch.frombuffer(bytearray(block.data), dtype=torch.uint8)
                else:
                    payload = memories[way][getattr(block, way) :][:size]
                sides = payload.view(torch.bfloat16).view(2, block.tokens, *self._shape[1:])
                yield Block(block.layer, block.first_token, sides)
                if ring:
                    ring.count_block()
            if not next(call).HasField("trailer"):
                raise ValueError("the KV stream has no trailer")

    @contextlib.contextmanager
    def _ring(self) -> Iterator[Ring | None]:
        """A stream that has failed may still write to its ring, so that serves no other."""
        ring: Ring | None = vars(self._own).pop("ring", None)
        with contextlib.suppress(OSError):
            ring = ring or Ring()
        self._own.reusable = False
        try:
            yield ring
            if self._own.reusable:
                self._own.ring, ring = ring, None
        finally:
            if ring:
                ring.close()
