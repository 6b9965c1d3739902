"""Whether a model of Hugging Face transformers is the corrector's."""

import weakref
from typing import Any

import torch
from transformers import DynamicCache, PreTrainedModel

from memshift import Client, Prompt
from memshift._transformers_cache import layers_of, read_cache, read_state

MOST_MODEL_KL = 0.01
# On the first, even two tunings of one model part ways. The answer to the second rests on its KV.
PROBES = [
    Prompt([{"role": "user", "content": text}], mode="full")
    for text in (
        "Tell me a story.",
        "Wren keeps bees. Odile mends violins. Kasper sells lanterns. Who mends violins?",
    )
]

# The fingerprint of the corrector that each model was last found to match.
_matched: "weakref.WeakKeyDictionary[PreTrainedModel, bytes]" = weakref.WeakKeyDictionary()


class ModelMismatchError(Exception):
    """The corrector runs another model."""


def check_model(client: Client, model: PreTrainedModel, fingerprint: bytes) -> None:
    if _matched.get(model) != fingerprint:
        _matched[model] = _compare(client, model)


def _compare(client: Client, model: PreTrainedModel) -> bytes:
    """Two checkpoints can agree on every prediction and still lay out their KV differently, so the
    model predicts both by itself and from the corrector's KV."""
    for probe in PROBES:
        with client.prefill(probe) as stream:
            layers = list(stream)
        tokens, kl = stream.token_ids, float("inf")
        if (len(layers), len(stream.logits)) == (
            len(layers_of(model, recurrent=False)),
            model.config.get_text_config().vocab_size,
        ):
            kl = _kl(model, tokens, None, stream.logits)
        if kl <= MOST_MODEL_KL:
            cache = read_cache(model, layers)[0]
            read_state(model, stream.state, cache)
            kl = _kl(model, tokens[-1:], cache, stream.logits)
        if not kl <= MOST_MODEL_KL:
            raise ModelMismatchError(
                f"the corrector runs {stream.plan.model}, "
                f"whose predictions differ by a KL of {kl:.3f}"
            )
    return stream.plan.model_fingerprint


def _kl(
    model: PreTrainedModel, tokens: list[int], cache: DynamicCache | None, logits: Any
) -> float:
    with torch.inference_mode():
        output = model(torch.tensor([tokens], device=model.device), past_key_values=cache)
    ours = output.logits[0, -1].float().log_softmax(0)
    return float(
        (ours.exp() * (ours - torch.from_numpy(logits).to(ours.device).log_softmax(0))).sum()
    )
