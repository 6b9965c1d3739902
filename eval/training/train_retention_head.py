"""Trains the head of `intentkv-learned` or `recall-learned` on OpenAI-format transcripts.

The model stays frozen. memshift itself replays the transcripts and gives the head's inputs, so they
are those of service. core/session/head.h has the formula.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import Linear, Parameter, functional

ATTENTION_HEADS = 4
ATTENTION_WIDTH = 128
HIDDEN_WIDTH = 256
MOST_ALPHA = 5
HARD_NEGATIVES = 64
ACCUMULATION = 8


@dataclass
class Example:
    """One pruned turn."""

    fingerprint: str
    keys: Tensor  # [candidates, head_dim]
    intent: Tensor  # [head_dim]
    rule: Tensor  # [candidates]
    latest_keys: Tensor  # [tokens of the latest message, head_dim]
    labels: Tensor  # [candidates]
    served: Tensor  # [candidates]: memshift's scores


def read_examples(path: Path) -> Iterator[Example]:
    with path.open("rb") as file:
        while line := file.readline():
            header = json.loads(line)
            if header["format"] != 1:
                sys.exit("this trainer is of another release than that memshift")
            dim, count = header["head_dim"], header["candidates"]
            sizes = [count * dim, dim, count, header["latest"] * dim, count, count]
            floats = torch.frombuffer(bytearray(file.read(4 * sum(sizes))), dtype=torch.float32)
            keys, intent, rule, latest, labels, served = floats.split(sizes)
            keys, latest = keys.view(-1, dim), latest.view(-1, dim)
            yield Example(header["model_fingerprint"], keys, intent, rule, latest, labels, served)


def make_examples(memshift: str, flags: Sequence[str]) -> list[Example]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "examples"
        if code := subprocess.call([memshift, "eval", "head-examples", path, *flags]):
            sys.exit(code)
        return list(read_examples(path))


class Head(torch.nn.Module):  # type: ignore[misc]
    """Untrained, it gives the rule's scores."""

    def __init__(self, head_dim: int) -> None:
        super().__init__()
        features = 3 * head_dim + 1
        self.query = Linear(features, ATTENTION_WIDTH)
        self.key = Linear(head_dim, ATTENTION_WIDTH)
        self.value = Linear(head_dim, ATTENTION_WIDTH)
        self.hidden = Linear(features + ATTENTION_WIDTH, HIDDEN_WIDTH)
        self.output = Linear(HIDDEN_WIDTH, 1)
        self.alpha = Parameter(torch.ones(1))
        torch.nn.init.zeros_(self.output.weight)
        torch.nn.init.zeros_(self.output.bias)

    def forward(self, example: Example) -> Tensor:
        def by_head(rows: Tensor) -> Tensor:
            return rows.unflatten(1, (ATTENTION_HEADS, -1)).transpose(0, 1)

        keys, latest = example.keys, example.latest_keys
        intent = example.intent.expand_as(keys)
        phi = torch.cat([keys, intent, keys * intent, example.rule[:, None]], dim=1)
        attended = functional.scaled_dot_product_attention(
            by_head(self.query(phi)), by_head(self.key(latest)), by_head(self.value(latest))
        )
        joined = torch.cat([phi, attended.transpose(0, 1).flatten(1)], dim=1)
        correction = self.output(functional.gelu(self.hidden(joined)))[:, 0]
        return example.rule + self.alpha.clamp(-MOST_ALPHA, MOST_ALPHA) * correction


def loss_of(scores: Tensor, labels: Tensor) -> Tensor:
    share = labels.mean().clamp(0.02, 0.5)
    loss = functional.binary_cross_entropy_with_logits(
        scores, labels, pos_weight=(1 - share) / share
    )
    negatives = scores[labels == 0]
    hardest = negatives.topk(min(HARD_NEGATIVES, len(negatives))).values
    margins = hardest[None, :] - scores[labels == 1][:, None]
    return loss + 0.05 * functional.softplus(margins).mean() + 0.01 * scores.sigmoid().mean()


def train(examples: list[Example], epochs: int) -> Head:
    torch.manual_seed(1)
    order = random.Random(1)
    head = Head(len(examples[0].intent))
    optimizer = torch.optim.AdamW(head.parameters(), lr=1e-3, weight_decay=0.01)
    for epoch in range(1, epochs + 1):
        order.shuffle(examples)
        total = 0.0
        for first in range(0, len(examples), ACCUMULATION):
            batch = examples[first : first + ACCUMULATION]
            optimizer.zero_grad()
            for example in batch:
                loss = loss_of(head(example), example.labels)
                (loss / len(batch)).backward()
                total += loss.item()
            optimizer.step()
        print(f"epoch {epoch}: loss {total / len(examples):.4f}", file=sys.stderr)
    return head


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Trains the head of a learned retention rule.",
        epilog="Other flags go to `memshift eval head-examples`: --model and --data, at least.",
        allow_abbrev=False,
    )
    parser.add_argument("--out", type=Path, required=True, help="the safetensors file to write")
    parser.add_argument("--epochs", type=int, default=2, help="0 leaves it equal to the rule")
    parser.add_argument("--memshift", default="memshift", help="the program")
    options, flags = parser.parse_known_args()
    if not options.out.parent.is_dir():
        parser.error(f"there is no folder {options.out.parent}")
    try:
        examples = make_examples(options.memshift, flags)
    except OSError as error:
        parser.error(f"cannot run --memshift: {error}")
    examples = [example for example in examples if 0 < example.labels.mean() < 1]
    if not examples:
        sys.exit("no pruned turn has both tokens to keep and tokens to drop")
    metadata = {"format": "memshift retention head 1", "model_fingerprint": examples[0].fingerprint}
    save_file(train(examples, options.epochs).state_dict(), options.out, metadata)
    print(f"{options.out}: trained on {len(examples)} turns")


if __name__ == "__main__":
    main()
