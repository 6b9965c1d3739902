"""A V1 KV connector, through which vLLM fetches the KV that a worker has staged.

The scheduler's half claims what vLLM's own cache lacks of a prompt. Each rank's half then fetches
its own heads in the background, and writes them to the paged cache as they arrive.
"""

import os
from dataclasses import dataclass
from typing import Any

import torch
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
    KVConnectorTransferResults,
)
from vllm.model_executor.models.utils import extract_layer_index

from memshift import Client, StagedKv
from memshift._vllm_fetch import FETCH_SECONDS
from memshift._vllm_rank import Load, Rank

# With nothing to compute, the engine spins while it waits, and would starve the fetching threads.
IDLE_WAIT_SECONDS = 0.005


def connect(transfer: Any) -> Client:
    """With a service's credentials. The key is in the environment, since vLLM logs its config."""
    files = ("tls_ca", "tls_cert", "tls_key")
    return Client(
        transfer.get_from_extra_config("corrector", "127.0.0.1:7471"),
        api_key=os.environ.get("MEMSHIFT_API_KEY"),
        model_timeout=FETCH_SECONDS,
        retries=0,
        **{name: transfer.get_from_extra_config(name, None) for name in files},
    )


@dataclass
class Loads(KVConnectorMetadata):  # type: ignore[misc]
    loads: list[Load]
    idle: bool


class MemshiftConnector(KVConnectorBase_V1):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        transfer, parallel = vllm_config.kv_transfer_config, vllm_config.parallel_config
        if transfer.kv_load_failure_policy != "recompute":
            raise ValueError('memshift needs "kv_load_failure_policy": "recompute"')
        if parallel.world_size != parallel.tensor_parallel_size:
            raise ValueError("memshift supports tensor parallelism alone")
        if parallel.decode_context_parallel_size > 1 or len(kv_cache_config.kv_cache_groups) != 1:
            raise ValueError("memshift needs each rank to hold every token of every layer")
        self._config = vllm_config
        self._block_size = kv_cache_config.kv_cache_groups[0].kv_cache_spec.block_size
        self._claims: dict[str, Load] = {}
        self._tried_at: dict[str, int] = {}  # a request's count of preemptions
        self._due: list[Load] = []

    # In the scheduler.

    def get_num_new_matched_tokens(self, request: Any, computed: int) -> tuple[int, bool]:
        self._claims.pop(request.request_id, None)
        load = _load_of(request, computed)
        tried_at = self._tried_at.get(request.request_id)
        if not load or not load.tokens:
            return 0, False
        if tried_at is not None and (tried_at == request.num_preemptions or not load.pruned):
            return 0, False
        self._claims[request.request_id] = load
        return len(load.tokens), True

    def update_state_after_alloc(self, request: Any, blocks: Any, external_tokens: int) -> None:
        load = self._claims.pop(request.request_id, None)
        if load and external_tokens:
            load.blocks = blocks.get_block_ids()[0]
            self._tried_at[load.request] = request.num_preemptions
            self._due.append(load)

    def build_connector_meta(self, scheduler_output: Any) -> Loads:
        due, self._due = self._due, []
        return Loads(due, idle=scheduler_output.total_num_scheduled_tokens == 0)

    def request_finished(self, request: Any, block_ids: list[int]) -> tuple[bool, None]:
        self._claims.pop(request.request_id, None)
        self._tried_at.pop(request.request_id, None)
        return False, None

    # In each rank.

    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        attention = self._config.compilation_config.static_forward_context
        # A drafter, such as EAGLE's, numbers its layers after the model's own.
        layers = self._config.model_config.get_num_layers(self._config.parallel_config)
        names = sorted(kv_caches, key=extract_layer_index)[:layers]
        self._rank = Rank(
            connect(self._config.kv_transfer_config),
            [(attention[name], kv_caches[name]) for name in names],
            self._config,
            self._block_size,
        )

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        step = self._get_connector_metadata()
        for load in step.loads:
            self._rank.start(load)
        if step.idle:
            self._rank.wait(IDLE_WAIT_SECONDS)

    def get_transfer_results(self, finished_req_ids: set[str]) -> KVConnectorTransferResults:
        self._rank.forget(finished_req_ids)
        outcomes = self._rank.advance()
        failed = {request for request, loaded in outcomes.items() if not loaded}
        return KVConnectorTransferResults(finished_recving=set(outcomes), failed_recving=failed)

    def wait_for_layer_load(self, layer_name: str) -> None:
        """A request runs only once all of its layers are in place."""

    def save_kv_layer(self, *args: Any, **kwargs: Any) -> None:
        """KV flows only towards the engine."""

    def wait_for_save(self) -> None:
        """Nothing is saved."""


def _load_of(request: Any, computed: int) -> Load | None:
    """Any client of vLLM can write these fields. A ticket serves only its own prompt, and only
    under a salt that the corrector has given it, which keeps what is loaded from other requests."""
    params = request.kv_transfer_params
    ours = params.get("memshift") if isinstance(params, dict) else None
    ticket = ours.get("ticket") if isinstance(ours, dict) else None
    if not ours or not isinstance(ticket, str) or not ticket.isascii():
        return None
    if request.lora_request or request.prompt_embeds is not None:
        return None
    prompt, rows = request.prompt_token_ids, ours.get("rows")
    shared_salt, pruned = ours.get("shared_salt") or "", ours.get("pruned") is True
    token_ids = prompt[:rows] if isinstance(rows, int) else prompt
    staged = StagedKv(ticket, token_ids, shared_salt, computed if shared_salt else 0)
    if request.cache_salt != (shared_salt or staged.cache_salt):
        return None
    # vLLM computes the last token. If it lacks no other, that is loaded, so that there is a load.
    end = min(len(token_ids), max(len(prompt) - 1, computed + 1))
    return Load(request.request_id, staged, pruned, [], range(computed, end))
