"""How far two servers' next tokens are from those of the float32 model."""

import math
import random
import statistics
from collections.abc import Callable, Mapping
from functools import cache

import torch
import transformers
from servers.engines import ROOT

from comparison.timing import Json

TEXTS = ["README.md", "docs/try.md", "docs/connect/chat.md", "docs/operate/security.md"]
TEXT_TOKENS = 384
STEP = 6  # Each request adds several tokens, so it takes a prefill's kernels.
LISTED = 20

# Takes a prompt's token ids, and gives the logprobs of the likeliest next tokens by their text.
Predictor = Callable[[list[int]], Mapping[str, float]]


@cache
def predictions(model: str, dtype: str) -> dict[tuple[int, ...], dict[str, float]]:
    """Those of transformers, by their prompts."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype)
    found = {}
    for name in TEXTS:
        ids = tokenizer.encode((ROOT / name).read_text())[:TEXT_TOKENS]
        with torch.inference_mode():
            top = network(torch.tensor([ids])).logits[0].float().log_softmax(-1).topk(LISTED)
        for end in range(STEP, len(ids) + 1, STEP):
            texts = [tokenizer.decode([token]) for token in top.indices[end - 1]]
            listed = dict(zip(texts, top.values[end - 1].tolist(), strict=True))
            listed.pop("\ufffd", None)  # It stands for any part of a character.
            found[tuple(ids[:end])] = listed
    return found


def compare(model: str, ours: Predictor, peer: Predictor) -> Json:
    """The tokens that all three list count singly, and the rest as one."""
    pairs = []
    for ids, expected in predictions(model, "float32").items():
        own, other = ours(list(ids)), peer(list(ids))
        shared = list(expected.keys() & own.keys() & other.keys())
        pairs.append((_kl(expected, own, shared), _kl(expected, other, shared)))
    samples = [random.choices(pairs, k=len(pairs)) for _ in range(1000)]
    ratios = [sum(a for a, _ in some) / sum(b for _, b in some) for some in samples]
    low, *_, high = statistics.quantiles(ratios, n=40)
    means = [float(f"{statistics.mean(side):.3g}") for side in zip(*pairs, strict=True)]
    return {
        "ours": means[0],
        "peer": means[1],
        "ratio_interval": [round(low, 2), round(high, 2)],
    }


def _kl(p: Mapping[str, float], q: Mapping[str, float], tokens: list[str]) -> float:
    shares = [[math.exp(side[token]) for token in tokens] for side in (p, q)]
    for own in shares:
        own.append(max(1 - sum(own), 1e-6))
    return sum(a * math.log(a / b) for a, b in zip(*shares, strict=True))
