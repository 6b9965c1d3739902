"""How long a model of Hugging Face transformers takes to its first token, both ways."""

import time
from typing import Any

import torch
from transformers import PreTrainedModel

from memshift import Client, InvalidRequestError, _kv
from memshift._transformers_cache import read_cache
from memshift._transformers_check import check_model

SIZES = [8, 32, 128, 512, 2048]
TRIES = 2  # The first of a size may compile or allocate.
# Once a size is this large and this slow, a request's fixed cost no longer hides the slope.
ENOUGH_TOKENS = 128
ENOUGH_SECONDS = 0.5


def measure_costs(client: Client, model: PreTrainedModel) -> dict[str, Any]:
    """As the fields of EngineCosts. The trials also show the corrector its own speed."""
    config = model.config.get_text_config()
    costs: dict[str, Any] = {"prefill": [], "load": []}
    for size in (size for size in SIZES if size < config.max_position_embeddings):
        tokens = [index % config.vocab_size for index in range(size)]
        try:
            trials = [_try_both_ways(client, model, tokens) for _ in range(TRIES)]
        except InvalidRequestError:  # It is past the corrector's context.
            break
        best = list(map(min, *trials))
        for points, seconds in zip(costs.values(), best, strict=True):
            points.append({"amount": size, "seconds": seconds})
        if size >= ENOUGH_TOKENS and sum(best) > ENOUGH_SECONDS:
            break
    return costs


def _try_both_ways(client: Client, model: PreTrainedModel, tokens: list[int]) -> list[float]:
    prompt = {"segments": {"parts": [{"tokens": {"ids": tokens}}]}}
    offer = client._run(_kv.offer({"prompt": prompt, "reuse": {"mode": "MODE_FULL"}}))
    kv = offer.kv
    assert kv
    try:
        check_model(client, model, offer.plan.model_fingerprint)
        start = time.perf_counter()
        with client.prefill(kv) as stream:
            _predict(model, tokens[-1:], read_cache(model, stream)[0])
        loaded = time.perf_counter()
        _predict(model, tokens, None)
        return [time.perf_counter() - loaded, loaded - start]
    finally:
        client._tell(_kv.release(kv))


def _predict(model: PreTrainedModel, tokens: list[int], cache: Any) -> None:
    ids = torch.tensor([tokens], device=model.device)
    with torch.inference_mode():
        model(ids, past_key_values=cache, logits_to_keep=1).logits.argmax().item()
