"""Times the first token of an engine that takes our KV, against the same engine alone.

Both sides get the same tokens, in turns: notes in a new order, and a question. Alone, the engine
has its own prefix cache. Ours is timed at the client, with the corrector and the transfer counted.
For vLLM it also times a chat's next turn, of which both sides have nearly all in their caches.
"""

import argparse
import json
import os
import random
import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import httpx
import memshift
from comparison.contenders import DTYPE, Ours, Setup, Transformers, tuned_vllm
from comparison.timing import milliseconds
from comparison.workload import Workload
from memshift.transformers import prefill
from servers import engines


@dataclass
class Sides:
    alone: Callable[[list[int]], object]
    ours: Callable[[memshift.Prompt], object]


@contextmanager
def through_vllm(flags: argparse.Namespace, corrector: str) -> Iterator[Sides]:
    with tuned_vllm(flags.model, flags.threads, corrector, context=8192) as engine:
        worker_flags = ["--corrector", corrector, "--engine", "vllm", "--engine-url", engine.url]
        with (
            engines.memshift("worker", *worker_flags) as worker,
            memshift.Client(worker=worker.url) as client,
            httpx.Client(base_url=engine.url, trust_env=False, timeout=600) as http,
        ):

            def alone(tokens: list[int]) -> None:
                body = {"prompt": tokens, "max_tokens": 1}
                http.post("/v1/completions", json=body).raise_for_status()

            def ours(prompt: memshift.Prompt) -> None:
                options = {"method": prompt.method, "mode": prompt.mode}
                fields = {"max_tokens": 1, "memshift": {k: v for k, v in options.items() if v}}
                report = client.chat(prompt.messages, user=prompt.user, **fields)["memshift"]
                if "fallback" in report:
                    raise SystemExit(f"no hand-over: {report['fallback']}")

            yield Sides(alone, ours)


@contextmanager
def through_transformers(flags: argparse.Namespace, corrector: str) -> Iterator[Sides]:
    alone = Transformers(flags.model, flags.threads)
    model = alone.model
    with memshift.Client(corrector) as client:
        yield Sides(
            lambda tokens: alone([tokens], 1),
            lambda p: model.generate(**prefill(client, model, p), max_new_tokens=1),
        )


def new_chat(notes: list[str]) -> list[dict[str, Any]]:
    parts = [memshift.memory_part(note) for note in random.sample(notes, len(notes))]
    return [{"role": "user", "content": [*parts, memshift.text_part("Who bought the bicycle?")]}]


def first_turn(notes: list[str]) -> list[memshift.Prompt]:
    return [memshift.Prompt(new_chat(notes), user="bench", method="cover")]


def next_turn(notes: list[str], mode: Literal["repair", "exact"]) -> list[memshift.Prompt]:
    chat = new_chat(notes)
    later = [{"role": "assistant", "content": "Ana."}, {"role": "user", "content": "And when?"}]
    return [memshift.Prompt(turn, user="bench", mode=mode) for turn in (chat, chat + later)]


def compare(
    sides: Sides, client: memshift.Client, turns: Callable[[], list[memshift.Prompt]], rounds: int
) -> dict[str, Any]:
    """Of the last turn."""
    pairs = []
    for _ in range(rounds + 1):  # The first warms both sides up.
        for prompt in turns():
            tokens = client.plan(prompt).token_ids
            pair = milliseconds(sides.alone, tokens), milliseconds(sides.ours, prompt)
        pairs.append(pair)
    alone, ours = map(statistics.median, zip(*pairs[1:], strict=True))
    ratios = [round(theirs / mine, 1) for theirs, mine in pairs[1:]]
    return {
        "tokens": len(tokens),
        "alone_ms": round(alone),
        "memshift_ms": round(ours),
        "speedup": round(alone / ours, 1),
        "speedup_range": [min(ratios), max(ratios)],
    }


def main() -> None:
    through = {"vllm": through_vllm, "transformers": through_transformers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--engines", nargs="+", choices=through, default=list(through))
    parser.add_argument("--notes", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    flags = parser.parse_args()
    random.seed(1)
    notes = Workload(flags.model).notes(flags.notes)
    result = {"model": flags.model, "dtype": DTYPE, "threads": flags.threads}
    with ExitStack() as stack:
        ours = Ours.serve(Setup(stack, flags.model, flags.threads))
        ours.client.warm(notes, user="bench")
        for name in flags.engines:
            with through[name](flags, ours.address) as sides:
                cases = {name: partial(first_turn, notes)}
                if name == "vllm":
                    cases["vllm, next turn, repair"] = partial(next_turn, notes, "repair")
                    cases["vllm, next turn, exact"] = partial(next_turn, notes, "exact")
                for case, turns in cases.items():
                    result[case] = compare(sides, ours.client, turns, flags.rounds)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
