"""Times whole requests through memshift at default settings, against the same engine alone.

Both sides get the same tokens in turns, and draw as many. Alone, an engine has its prefix cache.
Ours is timed at the client, with the corrector and the transfer counted.
"""

import argparse
import json
import os
import random
import signal
import statistics
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import memshift
from comparison import contenders, trace
from comparison.contenders import Ours, Peer, Setup
from comparison.facts import draw_facts, system_message
from comparison.like_for_like import ENDLESS, MIXES
from comparison.timing import Json, milliseconds, spread
from comparison.workload import USER, Workload
from memshift.transformers import Engine
from servers import engines
from servers.gguf_file import quantize, write_gguf

ANSWER = {"role": "assistant", "content": "The notes say so, and that is all I know of it."}


@dataclass
class Sides:
    alone: Peer
    client: memshift.Client  # of the corrector
    ours: Callable[[memshift.Prompt, int], Json]  # gives the report


def behind_worker(setup: Setup, corrector: Ours, alone: Peer, *flags: object) -> Sides:
    flags += ("--corrector", corrector.address)
    worker = setup.stack.enter_context(engines.memshift("worker", *flags))
    client = setup.stack.enter_context(memshift.Client(worker=worker.url))

    def ours(prompt: memshift.Prompt, tokens: int) -> Json:
        fields = {"max_tokens": tokens, "temperature": 0, "logit_bias": ENDLESS}
        options = {"mode": prompt.mode}
        reply = client.chat(prompt.messages, user=prompt.user, memshift=options, **fields)
        return dict(reply["memshift"])

    return Sides(alone, corrector.client, ours)


def through_vllm(setup: Setup) -> Sides:
    corrector = Ours.serve(setup)
    engine = contenders.tuned_vllm(setup.model, setup.threads, corrector.address)
    url = setup.stack.enter_context(engine).url
    alone = contenders.over_http(setup, url, lambda _: {"logit_bias": ENDLESS})
    return behind_worker(setup, corrector, alone, "--engine", "vllm", "--engine-url", url)


def through_llama_server(setup: Setup, mix: str | None = None) -> Sides:
    """Two servers, since a worker must be its server's only client."""
    slots = setup.folder()
    gguf = write_gguf(engines.model_folder(setup.model), slots / "m.gguf", contenders.HAS_BF16)
    if mix:
        plain, gguf = gguf, slots / f"{mix}.gguf"
        quantize(plain, gguf, mix)
    corrector = Ours.serve(replace(setup, model=str(gguf)) if mix else setup)
    flags = ["--threads", setup.threads, "--parallel", 1, "--ctx-size", contenders.CONTEXT]
    lone, fed = (
        setup.stack.enter_context(
            engines.llama_server(gguf, slots, *flags, "-fa", "on", "--cache-ram", 0, native=True)
        ).url
        for _ in range(2)
    )
    own = ["--engine", "llama-server", "--engine-url", fed, "--slot-save-path", slots]
    return behind_worker(setup, corrector, contenders.over_http(setup, lone, lambda _: {}), *own)


def through_transformers(setup: Setup) -> Sides:
    client = Ours.serve(setup).client
    alone = contenders.Transformers(setup.model, setup.threads)
    engine = Engine(client, alone.model)

    def ours(prompt: memshift.Prompt, tokens: int) -> Json:
        with engine.inputs(prompt) as inputs:
            alone.model.generate(**inputs, min_new_tokens=tokens, max_new_tokens=tokens)
        assert inputs.report, "the hand-over has failed"
        is_passed = inputs.report.get("fallback", {}).get("reason") == "engine_is_faster"
        return inputs.report | {"transfer": "none" if is_passed else "cache"}

    return Sides(alone, client, ours)


class Race:
    def __init__(self, sides: Sides, flags: argparse.Namespace) -> None:
        self.sides, self.client, self.flags = sides, sides.client, flags
        self.filler = Workload(flags.model)

    def time(self, prompt: memshift.Prompt) -> Json:
        ids, tokens = self.client.plan(prompt).token_ids, self.flags.tokens
        report: Json = {}
        alone = milliseconds(partial(self.sides.alone, [ids]), tokens)
        ours = milliseconds(lambda given: report.update(self.sides.ours(given, tokens)), prompt)
        is_guarded = bool(report.get("guard", {}).get("steps"))
        return {"alone": alone, "ours": ours, "way": report["transfer"], "guarded": is_guarded}

    def plain(self, tokens: int) -> Json:
        text = f"{random.random()} {self.filler.text(tokens)}"
        return self.time(memshift.Prompt([{"role": "user", "content": text}], user=USER))

    def chat(
        self,
        notes: int,
        turns: int = 1,
        warm: bool = True,
        mode: Literal["repair", "exact"] = "repair",
    ) -> Json:
        """Of its last turn."""
        facts = draw_facts(notes, self.filler)
        if warm:
            self.client.warm([fact.note for fact in facts], user=USER)
        messages = [system_message(facts, True), random.choice(facts).question()]
        for _ in range(turns):
            timed = self.time(memshift.Prompt(messages, user=USER, mode=mode))
            messages = [*messages, ANSWER, {"role": "user", "content": "Say it again."}]
        return timed

    def trace(self) -> list[Json]:
        timed = []
        for user in range(trace.USERS):
            run = trace.Run.draw(f"user {user}", self.filler)
            self.client.warm([fact.note for fact in run.stored], user=run.user)
            history: list[Json] = []
            for retrieved, asked in run.turns:
                history.append(asked.question())
                messages = [system_message(retrieved, True), *history]
                timed.append(self.time(memshift.Prompt(messages, user=run.user)))
                history.append(ANSWER)
        return timed

    def run(self) -> Json:
        cases: dict[str, Callable[[], Json]] = {
            "a short prompt": partial(self.plain, 8),
            "900 new tokens": partial(self.plain, 900),
            "10 notes without KV": partial(self.chat, 10, warm=False),
            **{f"{notes} notes": partial(self.chat, notes) for notes in self.flags.notes},
            "a next turn": partial(self.chat, 10, turns=2),
            "a next turn, exact": partial(self.chat, 10, turns=2, mode="exact"),
        }
        self.chat(10)  # Warms both sides up.
        rounds = range(self.flags.rounds)
        found = {name: summarize([case() for _ in rounds]) for name, case in cases.items()}
        return found | {"the trace": summarize(self.trace())}


def summarize(timed: list[Json]) -> Json:
    alone, ours = (statistics.mean(one[side] for one in timed) for side in ("alone", "ours"))
    unguarded = [one["ours"] / one["alone"] for one in timed if not one["guarded"]]
    return {
        "alone_ms": round(alone),
        "mean_time_over_alone": round(ours / alone, 2),
        "each_without_a_guard_step": spread(unguarded) if unguarded else None,
        "guard_steps": len(timed) - len(unguarded),
        "transfers": Counter(one["way"] for one in timed),
    }


def main() -> None:
    through: dict[str, Callable[[Setup], Sides]] = {
        "vllm": through_vllm,
        "llama-server": through_llama_server,
        "transformers": through_transformers,
        **{mix: partial(through_llama_server, mix=mix) for mix in MIXES.values() if mix},
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    mixes = "Q8_0 and Q4_K_M are llama-server, with that file for the corrector too"
    parser.add_argument("--engines", nargs="+", choices=through, default=list(through), help=mixes)
    parser.add_argument("--notes", type=int, nargs="+", default=[10, 40])
    parser.add_argument("--tokens", type=int, default=16, help="of each answer")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    flags = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers end too.
    for name in flags.engines:
        random.seed(1)
        with ExitStack() as stack:
            found = Race(through[name](Setup(stack, flags.model, flags.threads)), flags).run()
        facts = {"engine": name, "model": flags.model, "dtype": contenders.DTYPE}
        print(json.dumps(facts | found, indent=2), flush=True)


if __name__ == "__main__":
    main()
