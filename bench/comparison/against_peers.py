"""Figures against what a user would run instead. Peers are given our prompts' token ids."""

import json
import random
import statistics
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import memshift
from servers import engines

from comparison.contenders import HAS_BF16, LLAMA, Ours, Peer, Setup
from comparison.timing import CLIENTS, Json, at_once, in_turns, milliseconds, ratio, spread
from comparison.workload import USER, Workload, prompt

STORED_NOTES = 64
OWN_SIDES: dict[str, Json] = {
    "default": {},
    "shift": {"method": "shift"},
    "exact": {"mode": "exact"},
}
DECODED = 64


@dataclass
class Case:
    prompts: list[memshift.Prompt]  # One for each of OWN_SIDES.
    tokens: list[int]  # Of the first.


class Race:
    def __init__(self, setup: Setup, peers: dict[str, Peer], rounds: int) -> None:
        self.setup, self.peers, self.rounds = setup, peers, rounds
        self.ours, self.workload = Ours.serve(setup), Workload(setup.model)
        self.notes = self.workload.notes(STORED_NOTES)
        self.ours.client.warm(self.notes, user=USER)

    def run(self, note_counts: Sequence[int], lengths: Sequence[int]) -> Json:
        self.first_token(2, rounds=1)  # Warms every side up.
        points = [self.first_token(count, self.rounds) for count in note_counts]

        def fastest(tokens: int) -> str:
            return str(min(points, key=lambda point: abs(point["tokens"] - tokens))["fastest_peer"])

        return {
            "first_token": points,
            "full_prefill": [self.full_prefill(size, fastest(size)) for size in lengths],
            "throughput": self.throughput([name for name in self.peers if name != LLAMA]),
            "decode": [self.decode(count) for count in (0, 10)],
        }

    def case(self, notes: int, text: str = "") -> Case:
        chosen = random.sample(self.notes, notes)
        prompts = [prompt(chosen, text, side) for side in range(len(OWN_SIDES))]
        return Case(prompts, list(self.ours.client.plan(prompts[0]).token_ids))

    def sides(
        self, own: Sequence[str], peers: Sequence[str]
    ) -> dict[str, Callable[[Case], object]]:
        def ours(name: str, case: Case) -> None:
            self.ours.ask(case.prompts[list(OWN_SIDES).index(name)], **OWN_SIDES[name])

        def theirs(name: str, case: Case) -> None:
            self.peers[name]([case.tokens], 1)

        return {name: partial(ours if name in own else theirs, name) for name in [*own, *peers]}

    def first_token(self, notes: int, rounds: int) -> Json:
        cases = [self.case(notes) for _ in range(rounds)]
        times = in_turns(f"{notes} notes", self.sides(list(OWN_SIDES), list(self.peers)), cases)
        fastest = min(self.peers, key=lambda name: statistics.median(times[name]))
        return {
            "notes": notes,
            "tokens": len(cases[0].tokens),
            "ms": {name: spread(own) for name, own in times.items()},
            "fastest_peer": fastest,
            "default_against_fastest": ratio(times[fastest], times["default"]),
            "default_against_exact": ratio(times["exact"], times["default"]),
            "shift_against_exact": ratio(times["exact"], times["shift"]),
        }

    def full_prefill(self, length: int, peer: str) -> Json:
        text_tokens = length - len(self.case(0).tokens)
        cases = [self.case(0, self.workload.text(text_tokens)) for _ in range(self.rounds)]
        ceilings: list[float] = []
        sides = {
            "ceiling": lambda _: ceilings.append(self.ceiling()),
            "ours": lambda case: self.ours.ask(case.prompts[0], mode="full"),
        }
        times = in_turns(f"{length} new tokens", sides | self.sides([], [peer]), cases)
        rates = [self.gigaflops(length) * 1000 / time for time in times["ours"]]
        return {
            "tokens": len(cases[0].tokens),
            "ms": {name: spread(times[name]) for name in ("ours", peer)},
            "against_fastest": ratio(times[peer], times["ours"]),
            "ceiling_gflops": spread(ceilings),
            "share_of_ceiling": ratio(rates, ceilings),
        }

    def ceiling(self) -> float:
        command = [engines.BINARY.with_name("onednn_ceiling"), "bf16" if HAS_BF16 else "f32"]
        threads = {"OMP_NUM_THREADS": str(self.setup.threads)}
        return float(subprocess.check_output(command, env=threads))

    def gigaflops(self, tokens: int) -> float:
        """Only what is needed: half of the attention, and of the last layer its first product."""
        config = json.loads((engines.model_folder(self.setup.model) / "config.json").read_text())
        width, layers = config["hidden_size"], config["num_hidden_layers"]
        qkv = width * (1 + 2 * config["num_key_value_heads"] / config["num_attention_heads"])
        rest = width + 3 * config["intermediate_size"] + tokens
        return float(2e-9 * tokens * width * (layers * qkv + (layers - 1) * rest))

    def throughput(self, peers: Sequence[str]) -> Json:
        """A wave of requests with 10 notes and 8 output tokens. Ours runs before and after each."""

        def rate(work: Callable[[list[Case]], object]) -> float:
            return 1000 * CLIENTS / milliseconds(work, [self.case(10) for _ in range(CLIENTS)])

        def ours(cases: list[Case]) -> None:
            replies = at_once(lambda case: self.ours.ask(case.prompts[0], 8), cases)
            if any(reply["usage"]["completion_tokens"] < 8 for reply in replies):
                raise SystemExit("an answer ended early, which would flatter memshift")

        def theirs(name: str, cases: list[Case]) -> None:
            self.peers[name]([case.tokens for case in cases], 8)

        own, others = [rate(ours)], {}
        for name in peers:
            others[name] = round(rate(partial(theirs, name)), 3)
            own.append(rate(ours))
        best = max(others.values())
        return {
            "per_second": {"ours": spread(own), **others},
            "against_fastest": spread([value / best for value in own]),
        }

    def decode(self, notes: int) -> Json:
        """The time of a long answer less that of one token, both on a cached prompt."""
        case = self.case(notes, "Write a long story about a lighthouse. ")
        llama = self.peers[LLAMA]
        size = self.ours.ask(case.prompts[0], DECODED + 1)["usage"]["completion_tokens"]
        llama([case.tokens], 1)
        sides: dict[str, Callable[[int], object]] = {
            "ours": partial(self.ours.ask, case.prompts[0]),
            LLAMA: partial(llama, [case.tokens]),
        }
        rates = {
            name: [1000 * (size - 1) / (b - a) for a, b in zip(own[::2], own[1::2], strict=True)]
            for name, own in in_turns("decode", sides, [1, size] * self.rounds).items()
        }
        return {
            "after_tokens": len(case.tokens),
            "decoded": size,
            "per_second": {name: spread(own) for name, own in rates.items()},
            "against_llama_cpp": ratio(rates["ours"], rates[LLAMA]),
        }
