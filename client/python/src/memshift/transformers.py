"""Hands a prompt's KV to a model of Hugging Face transformers."""

import logging
import math
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from transformers import (
    DynamicCache,
    LogitsProcessor,
    LogitsProcessorList,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from memshift import Client, InvalidRequestError, KvLayer, MemshiftError, NotFoundError, Prompt
from memshift._prompts import parts_of, role_of
from memshift._tensors import to_tensor

MOST_MODEL_KL = 0.01
# On the first, even two tunings of one model part ways. The answer to the second rests on its KV.
PROBES = [
    Prompt([{"role": "user", "content": text}], mode="full")
    for text in (
        "Tell me a story.",
        "Wren keeps bees. Odile mends violins. Kasper sells lanterns. Who mends violins?",
    )
]

_logger = logging.getLogger("memshift")
# The fingerprint of the corrector that each model was last found to match.
_matched: "weakref.WeakKeyDictionary[PreTrainedModel, bytes]" = weakref.WeakKeyDictionary()


class ModelMismatchError(Exception):
    """The corrector runs another model."""


class _PromptCache(DynamicCache):  # type: ignore[misc]
    """One prompt's KV. Its device and the number of beams are known only when a layer runs."""

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, index: int, *args: Any, **kwargs: Any
    ) -> Any:
        if index < len(self.layers) and (layer := self.layers[index]).get_seq_length():
            layer.keys, layer.values = (
                side.to(keys.device).expand(len(keys), -1, -1, -1)
                for side in (layer.keys, layer.values)
            )
        return super().update(keys, values, index, *args, **kwargs)


class _FirstStep(LogitsProcessor):  # type: ignore[misc]
    """A turn's last token attended to rows that were then dropped, so the model cannot compute it
    again. After the model's try, this puts the corrector's logits and row in its place."""

    def __init__(self, cache: DynamicCache, logits: torch.Tensor, rows: list[list[Any]]) -> None:
        self._cache = cache
        self._logits = logits
        self._rows = rows

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        rows, self._rows = self._rows, []
        if not rows:
            return scores
        for layer, (key, value) in zip(self._cache.layers, rows, strict=True):
            layer.keys[:, :, -1], layer.values[:, :, -1] = key, value
        return torch.where(scores.isinf(), scores, self._logits.log_softmax(0).to(scores))


def prefill(
    client: Client,
    model: PreTrainedModel,
    prompt: Prompt,
    *,
    tokenizer: PreTrainedTokenizerBase | None = None,
) -> dict[str, Any]:
    """The inputs of one call of `model.generate`, with a cache of all tokens but the last.

    After a fault they are the whole prompt and no cache, so that the model prefills it. With
    `tokenizer`, that holds for a plain chat even if the corrector is out of reach.
    """
    planned = None
    try:
        with client.prefill(prompt) as stream:
            planned = stream.plan
            cache, last_rows = _read_cache(model, stream)
        if _matched.get(model) != planned.model_fingerprint:
            _matched[model] = _check_model(client, model)
        _read_state(model, stream.state, cache)
        inputs = _inputs(model, stream.token_ids) | {"past_key_values": cache}
        if len(stream.token_ids) < len(planned.token_ids):
            first_step = _FirstStep(cache, torch.from_numpy(stream.logits), last_rows)
            inputs["logits_processor"] = LogitsProcessorList([first_step])
        return inputs
    except (InvalidRequestError, NotFoundError):
        raise
    except MemshiftError as error:
        tokens = planned.token_ids if planned else _tokenize(client, prompt, tokenizer)
        if len(tokens) >= model.config.get_text_config().max_position_embeddings:
            raise
        _logger.warning("the model prefills by itself: %s", error)
        return _inputs(model, tokens)


def _read_cache(
    model: PreTrainedModel, stream: Iterable[KvLayer]
) -> tuple[DynamicCache, list[list[Any]]]:
    """All rows but the last, and then each layer's last key and value."""
    cache = _PromptCache(config=model.config)
    last_rows, attending = [], _layers(model, recurrent=False)
    for layer in stream:
        keys, values = (
            to_tensor(rows).to(model.device, model.dtype).transpose(0, 1)[None]
            for rows in (layer.keys, layer.values)
        )
        if layer.index < len(attending):
            cache.update(keys[:, :, :-1], values[:, :, :-1], attending[layer.index])
            last_rows.append([side[:, :, -1].clone() for side in (keys, values)])
    return cache, last_rows


def _layers(model: PreTrainedModel, *, recurrent: bool) -> list[int]:
    config = model.config.get_text_config()
    kinds = getattr(config, "layer_types", None) or [""] * config.num_hidden_layers
    return [i for i, kind in enumerate(kinds) if (kind == "linear_attention") == recurrent]


def _read_state(model: PreTrainedModel, state: Any, cache: DynamicCache) -> None:
    """Unpacks a hybrid's state, whose layout docs/reference/formats.md gives."""
    if not (layers := _layers(model, recurrent=True)):
        return
    config = model.config.get_text_config()
    heads, taps = config.linear_num_key_heads, config.linear_conv_kernel_dim
    key, value = config.linear_key_head_dim, config.linear_value_head_dim
    values = config.linear_num_value_heads // heads * value
    sizes = [(taps - 1) * (2 * key + values), key * values]
    shape = (len(layers), heads // len(state), sum(sizes))
    floats = torch.from_numpy(state)[:, : math.prod(shape)].unflatten(1, shape).to(model.device)
    for index, own in zip(layers, floats.unbind(1), strict=True):
        inputs, matrices = own.flatten(0, 1).split(sizes, 1)
        parts = inputs.unflatten(1, (taps - 1, -1)).split([key, key, values], 2)
        channels = torch.cat([part.transpose(1, 2).flatten(0, 1) for part in parts])
        padded = torch.nn.functional.pad(channels, (1, 0))[None].to(model.dtype)
        cache.update_conv_state(padded, index, conv_kernel_size=taps)
        cache.update_recurrent_state(matrices.reshape(1, -1, key, value), index)


def _inputs(model: PreTrainedModel, tokens: list[int]) -> dict[str, Any]:
    ids = torch.tensor([tokens], device=model.device)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def _check_model(client: Client, model: PreTrainedModel) -> bytes:
    """Two checkpoints can agree on every prediction and still lay out their KV differently, so the
    model predicts both by itself and from the corrector's KV."""
    for probe in PROBES:
        with client.prefill(probe) as stream:
            layers = list(stream)
        tokens, kl = stream.token_ids, float("inf")
        if (len(layers), len(stream.logits)) == (
            len(_layers(model, recurrent=False)),
            model.config.get_text_config().vocab_size,
        ):
            kl = _kl(model, tokens, None, stream.logits)
        if kl <= MOST_MODEL_KL:
            cache = _read_cache(model, layers)[0]
            _read_state(model, stream.state, cache)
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


def _tokenize(
    client: Client, prompt: Prompt, tokenizer: PreTrainedTokenizerBase | None
) -> list[int]:
    """Leaves to the corrector what the tokenizer would get wrong: stored notes, tools, and text
    that spells a control token."""
    if tokenizer is None or prompt.tools:
        return client.plan(prompt).token_ids
    controls = tokenizer.get_added_vocab()
    plain = []
    for message in prompt.messages:
        parts = parts_of(message)
        text = "".join(part.get("text") or "" for part in parts)
        stored = any(part.get("memory") and not part.get("text") for part in parts)
        of_tools = message.get("tool_calls") or message["role"] == "tool"
        if stored or of_tools or any(control in text for control in controls):
            return client.plan(prompt).token_ids
        plain.append({"role": role_of(message), "content": text})
    return list(tokenizer.apply_chat_template(plain, add_generation_prompt=True)["input_ids"])
