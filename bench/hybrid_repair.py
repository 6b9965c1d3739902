"""Tries repair on a Qwen3.5 model, in transformers, and prints its KL from full prefill.

Once a note's keys, values and gates are fixed, it changes a recurrent state S into T S + B. So each
note is encoded alone, behind the prompt's start, and a prompt composes those maps. The first tokens
of each note, its seam, are computed in place. memshift itself serves such a model exactly.
"""

import argparse
import json
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen

Tokens = list[int]


@dataclass
class StoredNote:
    """What a note's tokens behind its seam leave in a cache."""

    cache: DynamicCache
    maps: list[tuple[torch.Tensor, torch.Tensor]] = field(default_factory=list)  # each T and B


def run(model: Any, cache: DynamicCache, tokens: Tokens, first: int) -> torch.Tensor:
    positions = torch.arange(first, first + len(tokens))[None]
    logits: torch.Tensor = model(
        torch.tensor([tokens]), position_ids=positions, past_key_values=cache
    ).logits
    return logits[0].log_softmax(-1)


def encode(model: Any, start: Tokens, note: Tokens, first: int, seam: int) -> StoredNote:
    """At the note's later positions, which is the same as turning its keys afterwards."""
    stored, rule = StoredNote(DynamicCache(config=model.config)), qwen.torch_chunk_gated_delta_rule

    def record(query: Any, key: Any, value: Any, **options: Any) -> Any:
        identity = torch.eye(key.shape[-1]).expand(1, key.shape[2], -1, -1)
        kept = rule(query, key, torch.zeros_like(key), **options | {"initial_state": identity})[1]
        added = rule(query, key, value, **options | {"initial_state": None})[1]
        stored.maps.append((kept, added))
        return rule(query, key, value, **options)

    run(model, stored.cache, start + note[:seam], first - len(start))
    with mock.patch.object(qwen, "torch_chunk_gated_delta_rule", record):
        run(model, stored.cache, note[seam:], first + seam)
    return stored


def repaired(
    model: Any, start: Tokens, notes: list[Tokens], seam: int, composes: bool = True
) -> DynamicCache:
    """Without `composes`, the notes' B are only added up."""
    cache, first = DynamicCache(config=model.config), len(start)
    run(model, cache, start, 0)
    for note in notes:
        rest = len(note) - seam if len(note) > seam + 1 else 0
        run(model, cache, note[: len(note) - rest], first)
        if rest:
            stored = encode(model, start, note, first, seam)
            maps = iter(stored.maps)
            for layer, own in zip(cache.layers, stored.cache.layers, strict=True):
                if hasattr(layer, "recurrent_states"):
                    (kept, added), state = next(maps), layer.recurrent_states[0]
                    state.copy_((kept @ state if composes else state) + added)
                    layer.conv_states[0].copy_(own.conv_states[0])
                else:
                    layer.update(own.keys[:, :, -rest:], own.values[:, :, -rest:])
        first += len(note)
    return cache


@torch.inference_mode()  # type: ignore[untyped-decorator]
def divergence(model: Any, parts: list[Tokens], seam: int, composes: bool = True) -> float:
    """Over the last part, behind the first and the notes between them."""
    start, *notes, asked = parts
    whole = [token for part in parts for token in part]
    full = run(model, DynamicCache(config=model.config), whole, 0)[-len(asked) :]
    ours = run(model, repaired(model, start, notes, seam, composes), asked, len(whole) - len(asked))
    return float((full.exp() * (full - ours)).sum(-1).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="Qwen/Qwen3.5-0.8B")
    parser.add_argument(
        "prompts", type=Path, help="JSON Lines, each a list of texts: start, notes, question"
    )
    flags = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(flags.model, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(flags.model)
    prompts = [
        [tokenizer.encode(text, add_special_tokens=False) for text in json.loads(line)]
        for line in flags.prompts.read_text().splitlines()
    ]
    for seam in 4, 8, 16:
        composed, added = (
            statistics.mean(divergence(model, parts, seam, composes) for parts in prompts)
            for composes in (True, False)
        )
        print(f"a seam of {seam}: KL {composed:.4f} composed, and {added:.4f} added up")


if __name__ == "__main__":
    main()
