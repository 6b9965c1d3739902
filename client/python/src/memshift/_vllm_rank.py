"""The half of the vLLM connector that runs in each tensor-parallel rank."""

from concurrent import futures
from dataclasses import dataclass
from typing import Any

import torch
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.logger import init_logger

from memshift import Client, KvLayer, StagedKv
from memshift._tensors import to_tensor

CONCURRENT_LOADS = 4

_logger = init_logger("vllm.memshift")


@dataclass
class Load:
    request: str
    staged: StagedKv
    pruned: bool  # The engine cannot work out such KV again, so it is kept against preemption.
    blocks: list[int]
    tokens: range


class Rank:
    """One rank's loads. A thread fetches each, the engine's writes it, and one confirms it."""

    def __init__(
        self, client: Client, layers: list[tuple[Any, torch.Tensor]], config: Any, block_size: int
    ) -> None:
        self._client = client
        self._layers = layers
        self._dtype = config.model_config.dtype
        self._block_size = block_size
        self._split = {
            "rank": get_tensor_model_parallel_rank(),
            "ranks": config.parallel_config.tensor_parallel_size,
        }
        self._threads = futures.ThreadPoolExecutor(CONCURRENT_LOADS, "memshift")
        self._confirming = futures.ThreadPoolExecutor(1, "memshift")
        self._running: dict[futures.Future[Any], Load] = {}
        self._kept: dict[str, list[KvLayer] | None] = {}

    def start(self, load: Load) -> None:
        kept = self._kept.setdefault(load.request, None) if load.pruned else None
        self._running[self._threads.submit(lambda: kept or self._fetch(load))] = load

    def wait(self, seconds: float) -> None:
        futures.wait(self._running, seconds, futures.FIRST_COMPLETED)

    def forget(self, requests: set[str]) -> None:
        for request in requests:
            self._kept.pop(request, None)

    def advance(self) -> dict[str, bool]:
        """The requests whose loads have ended, and whether each succeeded."""
        outcomes = {}
        for task in [task for task in self._running if task.done()]:
            load = self._running.pop(task)
            try:
                layers = task.result()
                if layers:
                    self._write(load, layers)
                if not layers or self._kept.get(load.request):
                    outcomes[load.request] = True
                    continue
                if load.request in self._kept:
                    self._kept[load.request] = layers
                confirm = self._client.confirm_load
                self._running[self._confirming.submit(confirm, load.staged, **self._split)] = load
            except Exception as error:  # Anything that escaped would end the engine.
                _logger.warning("request %s is prefilled in full: %s", load.request, error)
                self._kept.pop(load.request, None)
                outcomes[load.request] = False
        return outcomes

    def _fetch(self, load: Load) -> list[KvLayer]:
        with self._client.prefill(load.staged, **self._split) as stream:
            attention, _ = self._layers[0]
            theirs = (stream.plan.layout.layers, len(stream.heads), stream.plan.layout.head_dim)
            if theirs != (len(self._layers), attention.num_kv_heads, attention.head_size):
                raise ValueError(f"the corrector runs another model, {stream.plan.model}")
            return list(stream)

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def _write(self, load: Load, layers: list[KvLayer]) -> None:
        """Through each layer's own back end, which alone knows the layout of its pages."""
        tokens = torch.arange(load.tokens.start, load.tokens.stop)
        blocks = torch.tensor(load.blocks)[tokens // self._block_size]
        slots = blocks * self._block_size + tokens % self._block_size
        for (attention, cache), layer in zip(self._layers, layers, strict=True):
            keys, values = (
                to_tensor(rows[load.tokens.start : load.tokens.stop]).to(cache.device, self._dtype)
                for rows in (layer.keys, layer.values)
            )
            attention.impl.do_kv_cache_update(
                attention, keys, values, cache, slots.to(cache.device)
            )
