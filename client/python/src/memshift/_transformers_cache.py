"""A KV stream as a cache of Hugging Face transformers."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from transformers import DynamicCache, LogitsProcessor, PreTrainedModel

from memshift._kv import KvLayer
from memshift._tensors import to_tensor

Rows = Sequence[torch.Tensor]  # a layer's keys and values, each [1, head, token, head_dim]


class PromptCache(DynamicCache):  # type: ignore[misc]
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


class FirstStep(LogitsProcessor):  # type: ignore[misc]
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


def cache_of(model: PreTrainedModel, layers: Sequence[Rows]) -> DynamicCache:
    cache = PromptCache(config=model.config)
    for index, (keys, values) in enumerate(layers):
        cache.update(keys, values, index)
    return cache


def read_cache(
    model: PreTrainedModel, stream: Iterable[KvLayer], held: Sequence[Rows] = ()
) -> tuple[DynamicCache, list[list[Any]]]:
    """All rows but the last, and then each layer's last key and value. `held` has each layer's
    first rows, which the stream lacks."""
    cache, first = cache_of(model, held), held[0][0].shape[2] if held else 0
    last_rows, attending = [], layers_of(model, recurrent=False)
    for layer in stream:
        keys, values = (
            to_tensor(rows[first:]).to(model.device, model.dtype).transpose(0, 1)[None]
            for rows in (layer.keys, layer.values)
        )
        if layer.index < len(attending):
            cache.update(keys[:, :, :-1], values[:, :, :-1], attending[layer.index])
            last_rows.append([side[:, :, -1].clone() for side in (keys, values)])
    return cache, last_rows


def layers_of(model: PreTrainedModel, *, recurrent: bool) -> list[int]:
    config = model.config.get_text_config()
    kinds = getattr(config, "layer_types", None) or [""] * config.num_hidden_layers
    return [i for i, kind in enumerate(kinds) if (kind == "linear_attention") == recurrent]


def read_state(model: PreTrainedModel, state: Any, cache: DynamicCache) -> None:
    """Unpacks a hybrid's state, whose layout docs/reference/formats.md gives."""
    if not (layers := layers_of(model, recurrent=True)):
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
