"""Trains an adapter that acts only while notes are encoded, for `--encoding-adapter`.

The model stays frozen, and no labels are needed. In each step the model answers a prompt from a
full prefill. It then reads the same prompt with each note's KV taken from an encoding of that note
alone, and the adapter learns to bring the answer's logits and the notes' KV back to the first ones.
"""

import argparse
import json
import random
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import Linear, Module, Parameter, functional
from transformers import AutoModelForCausalLM, DynamicCache

RANK = 8
ANSWER_TOKENS = 14
# The answer gives a few tokens to learn from, and the KV gives all of them.
KV_WEIGHT = 2.0
PEAK_RATE = 4e-3
WARM_UP_STEPS = 8

Kv = list[tuple[Tensor, Tensor]]  # each layer's keys and values, [1, heads, tokens, head_dim]


@dataclass
class Example:
    tokens: list[int]
    notes: list[range]

    def with_at_most(self, count: int, draw: random.Random) -> "Example":
        """The first note is a retriever's best, and stays."""
        others = draw.sample(self.notes[1:], min(count, len(self.notes)) - 1)
        kept = Example([], [])
        at = 0
        for note in self.notes:
            kept.tokens += self.tokens[at : note.start]
            at = note.stop
            if note == self.notes[0] or note in others:
                kept.notes.append(range(len(kept.tokens), len(kept.tokens) + len(note)))
                kept.tokens += self.tokens[note.start : note.stop]
        kept.tokens += self.tokens[at:]
        return kept


class Adapter:
    def __init__(self, model: Module) -> None:
        self.acts = False
        self.tensors: dict[str, Parameter] = {}
        for name, module in model.named_modules():
            if name.endswith((".q_proj", ".k_proj", ".v_proj")):
                self._attach(name, module)

    def _attach(self, name: str, projection: Linear) -> None:
        outputs, inputs = projection.weight.shape
        device = projection.weight.device
        down = Parameter(torch.randn(RANK, inputs, device=device) / inputs**0.5)
        up = Parameter(torch.zeros(outputs, RANK, device=device))
        self.tensors |= {f"{name}.down": down, f"{name}.up": up}

        def add(_: Module, given: tuple[Tensor], result: Tensor) -> Tensor:
            if not self.acts:
                return result
            return result + (given[0].float() @ down.T @ up.T).to(result.dtype)

        projection.register_forward_hook(add)


class Trainer:
    def __init__(self, model: Any, context: list[int], stop_tokens: list[int]) -> None:
        self.model = model.requires_grad_(False)
        self.adapter = Adapter(model)
        self.stop_tokens = stop_tokens
        self.start = len(context)
        self.context = self._run([], context, list(range(self.start)))[0] if context else []

    def _run(
        self,
        past: Kv,
        tokens: list[int],
        positions: list[int],
        sees: Tensor | None = None,
        logits: int = 1,
    ) -> tuple[Kv, Tensor]:
        """`sees` is [tokens, past and tokens]. Gives all KV, and the last rows' logprobs."""
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(past):
            cache.update(keys, values, layer)
        device = self.model.device
        output = self.model(
            torch.tensor([tokens], device=device),
            position_ids=torch.tensor([positions], device=device),
            attention_mask=None if sees is None else sees[None, None].to(device),
            past_key_values=cache,
            logits_to_keep=logits,
        )
        kv = [(layer.keys, layer.values) for layer in cache.layers]
        return kv, output.logits[0].float().log_softmax(-1)

    def answer(self, tokens: list[int]) -> tuple[Kv, list[int], Tensor]:
        kv, first = self._run([], tokens, list(range(len(tokens))))
        steps, drawn = [first], [int(first.argmax())]
        while len(drawn) < ANSWER_TOKENS and drawn[-1] not in self.stop_tokens:
            kv, step = self._run(kv, drawn[-1:], [len(tokens) + len(drawn) - 1])
            steps.append(step)
            drawn.append(int(step.argmax()))
        return kv, drawn, torch.cat(steps)

    def encode(self, example: Example) -> Kv:
        """Each note behind the context alone, with its keys then turned to its place."""
        places = [at for note in example.notes for at in note]
        positions = [self.start + i for note in example.notes for i in range(len(note))]
        owner = torch.tensor([note.start for note in example.notes for _ in note])
        sees = functional.pad((owner[:, None] == owner).tril(), (self.start, 0), value=True)
        self.adapter.acts = True
        kv, _ = self._run(self.context, [example.tokens[at] for at in places], positions, sees)
        self.adapter.acts = False

        rotary = self.model.model.rotary_emb
        moves = (torch.tensor(places) - torch.tensor(positions)).to(self.model.device)
        cos, sin = (part / rotary.attention_scaling for part in rotary(kv[0][0], moves[None]))

        def turn(keys: Tensor) -> Tensor:
            first, second = keys.chunk(2, dim=-1)
            return keys * cos + torch.cat([-second, first], dim=-1) * sin

        return [(turn(k[:, :, self.start :]), v[:, :, self.start :]) for k, v in kv]

    def losses(self, example: Example) -> tuple[Tensor, Tensor]:
        """The answer's KL from full prefill, and the KV's squared error over its variance."""
        exact, drawn, wanted = self.answer(example.tokens)
        stored = self.encode(example)
        places = [at for note in example.notes for at in note]
        tokens = example.tokens + drawn[:-1]
        rest = sorted(set(range(len(tokens))) - set(places))
        sees = torch.tensor(rest)[:, None] >= torch.tensor(places + rest)
        _, got = self._run(stored, [tokens[at] for at in rest], rest, sees, len(drawn))
        pairs = (
            (ours.float(), theirs[:, :, places].float())
            for layer in zip(stored, exact, strict=True)
            for ours, theirs in zip(*layer, strict=True)
        )
        errors = [
            (a - b).square().mean() / (b.var(dim=2, correction=0).mean() + 1e-9) for a, b in pairs
        ]
        kl = functional.kl_div(got, wanted, log_target=True, reduction="batchmean")
        return kl, torch.stack(errors).mean()

    def train(self, examples: list[Example], steps: int, notes: int) -> None:
        draw = random.Random(1)
        draw.shuffle(examples)
        tensors = list(self.adapter.tensors.values())
        optimizer = torch.optim.AdamW(tensors, weight_decay=0)
        for step in range(steps):
            rate = PEAK_RATE * min(1, (step + 1) / WARM_UP_STEPS) * (1 - step / steps)
            optimizer.param_groups[0]["lr"] = rate
            kl, error = self.losses(examples[step % len(examples)].with_at_most(notes, draw))
            optimizer.zero_grad()
            (kl + KV_WEIGHT * error).backward()
            torch.nn.utils.clip_grad_norm_(tensors, 1)
            optimizer.step()
            print(f"step {step + 1}: KL {kl.item():.3f}, KV {error.item():.3f}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Trains an encoding adapter.",
        epilog="Other flags go to `memshift eval adapter-examples`: --model and --log, at least.",
        allow_abbrev=False,
    )
    parser.add_argument("--out", type=Path, required=True, help="the safetensors file to write")
    parser.add_argument("--steps", type=int, default=1000, help="one prompt each")
    parser.add_argument("--notes", type=int, default=10, help="the most of a prompt's to keep")
    parser.add_argument("--memshift", default="memshift", help="the program")
    options, flags = parser.parse_known_args()
    if not options.out.parent.is_dir() or options.notes < 1:
        parser.error("--out needs a folder that exists, and --notes is at least 1")
    try:
        command = [options.memshift, "eval", "adapter-examples", *flags]
        given = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    except OSError as error:
        parser.error(f"cannot run --memshift: {error}")
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)

    torch.manual_seed(1)
    device, dtype = (
        ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    )
    model = AutoModelForCausalLM.from_pretrained(
        given["folder"], dtype=dtype, attn_implementation="sdpa"
    )
    trainer = Trainer(model.to(device), given["context"], given["stop_tokens"])
    examples = [
        Example(p["tokens"], [range(*note) for note in p["notes"]]) for p in given["prompts"]
    ]
    trainer.train(examples, options.steps, options.notes)
    metadata = {"format": "memshift encoding adapter 1", "rank": str(RANK)}
    tensors = {name: tensor.detach().cpu() for name, tensor in trainer.adapter.tensors.items()}
    save_file(tensors, options.out, metadata | {"model_fingerprint": given["fingerprint"]})
    print(f"{options.out}: {options.steps} steps on {len(examples)} prompts")


if __name__ == "__main__":
    main()
