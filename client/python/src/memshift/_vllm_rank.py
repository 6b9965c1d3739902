"""The half of the vLLM connector that runs in each tensor-parallel rank."""

import ctypes
from collections.abc import Iterable
from concurrent import futures
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import torch
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.logger import init_logger

from memshift import Client, StagedKv
from memshift._vllm_fetch import Block, Fetcher

CONCURRENT_LOADS = 4

_logger = init_logger("vllm.memshift")


@dataclass
class Load:
    request: str
    staged: StagedKv
    pruned: bool  # The engine cannot work out such KV again, so it is kept against preemption.
    blocks: list[int]
    tokens: range


def split_of(config: Any) -> dict[str, int]:
    ranks = config.parallel_config.tensor_parallel_size
    return {"rank": get_tensor_model_parallel_rank(), "ranks": ranks}


class Rank:
    """One rank's loads. Each runs on a thread and a GPU stream of its own, beside the engine's.

    The scheduler keeps a load's pages out of every step until it hears that the load has ended.
    """

    def __init__(
        self, client: Client, layers: list[tuple[Any, torch.Tensor]], config: Any, block_size: int
    ) -> None:
        self._client = client
        self._layers = layers
        self._dtype = config.model_config.dtype
        self._block_size = block_size
        self._split = split_of(config)
        attention, cache = layers[0]
        self._device = cache.device
        self._platform = torch.get_device_module(self._device)
        shape = len(layers), attention.num_kv_heads, attention.head_size
        self._fetcher = Fetcher(client, self._split, shape, self._device)
        self._threads = futures.ThreadPoolExecutor(CONCURRENT_LOADS, "memshift", self._begin)
        self._running: dict[futures.Future[list[Block]], Load] = {}
        self._kept: dict[str, list[Block]] = {}

    def start(self, load: Load) -> None:
        kept = self._kept.setdefault(load.request, []) if load.pruned else []
        stream = self._platform.Stream()
        # A step that is still on the GPU may write to these pages for their last owner.
        stream.wait_stream(self._platform.current_stream())
        self._running[self._threads.submit(self._load, load, kept, stream)] = load

    def wait(self, seconds: float) -> None:
        futures.wait(self._running, seconds, futures.FIRST_COMPLETED)

    def forget(self, requests: set[str]) -> None:
        for request in requests:
            self._kept.pop(request, None)

    def advance(self) -> dict[str, bool]:
        """The requests whose loads have ended, and whether each succeeded."""
        outcomes = {}
        for task in [task for task in self._running if task.done()]:
            request = self._running.pop(task).request
            outcomes[request] = (error := task.exception()) is None
            if error:
                _logger.warning("request %s is prefilled in full: %s", request, error)
                self._kept.pop(request, None)
            elif request in self._kept:
                self._kept[request] = task.result()
        return outcomes

    def _begin(self) -> None:
        """Beside OpenMP teams of these threads, the engine's would sleep at its barriers."""
        self._platform.set_device(self._device)
        torch.get_num_threads()  # A thread's first call sets its number.
        ctypes.CDLL(torch._C.__file__).omp_set_num_threads(1)

    def _load(self, load: Load, kept: list[Block], stream: Any) -> list[Block]:
        """Gives a pruned session's blocks, in host memory."""
        with torch.inference_mode(), self._platform.stream(stream):
            if kept:
                self._write(load, kept)
                return kept
            with closing(self._fetcher.blocks(load.staged)) as blocks:
                if load.pruned:
                    kept = [replace(b, sides=b.sides.to("cpu", copy=True)) for b in blocks]
                self._write(load, kept or blocks)
        self._client.confirm_load(load.staged, **self._split)
        return kept

    def _write(self, load: Load, blocks: Iterable[Block]) -> None:
        """Through each layer's own back end, which alone knows the layout of its pages."""
        tokens = torch.arange(load.tokens.stop)
        pages = torch.tensor(load.blocks)[tokens // self._block_size]
        slots = (pages * self._block_size + tokens % self._block_size).to(self._device)
        written = self._platform.Event()
        for block in blocks:
            first = max(load.tokens.start, block.first_token)
            own = slots[first : block.first_token + block.sides.shape[1]]
            if len(own) == 0:
                continue
            rows = block.sides.narrow(1, first - block.first_token, len(own))
            keys, values = rows.to(self._device, self._dtype)
            attention, cache = self._layers[block.layer]
            attention.impl.do_kv_cache_update(attention, keys, values, cache, own)
            written.record()
            written.synchronize()  # The corrector may then use the block's memory again.
