"""Hands a prompt's KV to a model of Hugging Face transformers."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from transformers import DynamicCache, LogitsProcessorList, PreTrainedModel, PreTrainedTokenizerBase

from memshift import Client, InvalidRequestError, MemshiftError, NotFoundError, Prompt, _kv
from memshift._prompts import parts_of, prefill_fields, role_of
from memshift._transformers_cache import (
    FirstStep,
    Rows,
    cache_of,
    layers_of,
    read_cache,
    read_state,
)
from memshift._transformers_check import ModelMismatchError, check_model
from memshift._transformers_costs import measure_costs

__all__ = ["Engine", "Inputs", "ModelMismatchError", "prefill"]

_logger = logging.getLogger("memshift")


class Inputs(dict[str, Any]):
    """The keywords of one call of `model.generate`."""

    report: dict[str, Any] | None = None  # the corrector's, or None after a fault
    kept_tokens = 0  # whose KV is that of an earlier call


def prefill(
    client: Client,
    model: PreTrainedModel,
    prompt: Prompt,
    *,
    tokenizer: PreTrainedTokenizerBase | None = None,
) -> Inputs:
    """The inputs of one call of `model.generate`, with a cache of all tokens but the last.

    After a fault they are the whole prompt and no cache, so that the model prefills it. With
    `tokenizer`, that holds for a plain chat even if the corrector is out of reach.
    """
    planned = None
    try:
        with client.prefill(prompt) as stream:
            planned = stream.plan
            cache, last_rows = read_cache(model, stream)
        check_model(client, model, planned.model_fingerprint)
        read_state(model, stream.state, cache)
        inputs = _inputs(model, stream.token_ids, past_key_values=cache)
        if len(stream.token_ids) < len(planned.token_ids):
            _replace_first_step(inputs, stream.logits, last_rows)
        inputs.report = stream.report
        return inputs
    except (InvalidRequestError, NotFoundError):
        raise
    except MemshiftError as error:
        tokens = planned.token_ids if planned else _tokenize(client, prompt, tokenizer)
        return _after_fault(model, tokens, error)


@dataclass(frozen=True)
class _Kept:
    tokens: list[int]
    layers: list[Rows]


class Engine:
    """A model that takes the corrector's KV only where that is quicker than its own prefill.

    The KV of the last `kept` prompts stays on the model's device, for their next turns. `tokenizer`
    is as in `prefill`. Threads may share one.
    """

    def __init__(
        self,
        client: Client,
        model: PreTrainedModel,
        *,
        tokenizer: PreTrainedTokenizerBase | None = None,
        kept: int = 1,
    ) -> None:
        self._client, self._model, self._tokenizer = client, model, tokenizer
        self._is_hybrid = bool(layers_of(model, recurrent=True))
        # A sliding layer forgets its first rows.
        self._most_kept = 0 if any(cache_of(model, []).is_sliding) else kept
        self._costs: dict[str, Any] | None = None
        self._kept: dict[str, _Kept] = {}  # by salt, the oldest first
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def inputs(self, prompt: Prompt) -> Iterator[Inputs]:
        """Call `generate` within the block: the corrector puts its other work off until it ends."""
        if self._is_hybrid:
            yield prefill(self._client, self._model, prompt, tokenizer=self._tokenizer)
            return
        with contextlib.ExitStack() as answering:
            inputs, salt = self._prepare(prompt, answering)
            tokens, cache = inputs["input_ids"][0].tolist(), inputs.get("past_key_values")
            yield inputs
            if salt and cache is not None and cache.get_seq_length():
                self._keep(salt, tokens, cache)

    def _prepare(self, prompt: Prompt, answering: contextlib.ExitStack) -> tuple[Inputs, str]:
        """With the salt of the prompt's KV, which is empty if no other prompt may use it."""
        client, model = self._client, self._model
        try:
            offer = client._run(_kv.offer(prefill_fields(prompt) | self._describe()))
        except (InvalidRequestError, NotFoundError):
            raise
        except MemshiftError as error:
            return _after_fault(model, _tokenize(client, prompt, self._tokenizer), error), ""
        if offer.ending:
            answering.callback(client._tell, offer.ending)
        exact_salt = "" if prompt.mode == "full" else offer.exact_salt
        salt = offer.kv.shared_salt if offer.kv else exact_salt
        try:
            inputs = self._take(offer, salt)
        except MemshiftError as error:
            return _after_fault(model, offer.plan.token_ids, error), ""
        finally:
            if offer.kv:
                client._tell(_kv.release(offer.kv))
        inputs.report = offer.report
        return inputs, salt

    def _describe(self) -> dict[str, Any]:
        with self._lock:
            if self._costs is None:
                self._costs = measure_costs(self._client, self._model)
            cache = {"keeps_prefixes": self._most_kept > 0, "kept": {"salts": list(self._kept)}}
        return {"engine": self._costs | cache, "reports_answer": True}

    def _take(self, offer: _kv.Offer, salt: str) -> Inputs:
        model = self._model
        check_model(self._client, model, offer.plan.model_fingerprint)
        tokens = list(offer.kv.token_ids) if offer.kv else offer.plan.token_ids
        kept = self._kept.get(salt, _Kept([], []))
        count = len(os.path.commonprefix([tokens[:-1], kept.tokens]))
        held = [[side[:, :, :count] for side in rows] for rows in kept.layers if count]
        if offer.kv is None:
            inputs = _inputs(model, tokens, past_key_values=cache_of(model, held))
        else:
            with self._client.prefill(replace(offer.kv, held_tokens=count)) as stream:
                cache, last_rows = read_cache(model, stream, held)
            inputs = _inputs(model, tokens, past_key_values=cache)
            if len(tokens) < len(offer.plan.token_ids):
                _replace_first_step(inputs, offer.logits, last_rows)
        inputs.kept_tokens = count
        return inputs

    def _keep(self, salt: str, tokens: list[int], cache: DynamicCache) -> None:
        """Beams differ only past the prompt, so the first stands for all."""
        layers: list[Rows] = [[layer.keys[:1], layer.values[:1]] for layer in cache.layers]
        with self._lock:
            self._kept.pop(salt, None)
            self._kept[salt] = _Kept(tokens[: cache.get_seq_length()], layers)
            if len(self._kept) > self._most_kept:
                del self._kept[next(iter(self._kept))]


def _inputs(model: PreTrainedModel, tokens: list[int], **others: Any) -> Inputs:
    ids = torch.tensor([tokens], device=model.device)
    return Inputs(input_ids=ids, attention_mask=torch.ones_like(ids), **others)


def _replace_first_step(inputs: Inputs, logits: Any, last_rows: list[list[Any]]) -> None:
    first_step = FirstStep(inputs["past_key_values"], torch.from_numpy(logits), last_rows)
    inputs["logits_processor"] = LogitsProcessorList([first_step])


def _after_fault(model: PreTrainedModel, tokens: list[int], error: MemshiftError) -> Inputs:
    if len(tokens) >= model.config.get_text_config().max_position_embeddings:
        raise error
    _logger.warning("the model prefills by itself: %s", error)
    return _inputs(model, tokens)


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
