"""The guarded default against other engines with weights of the same precision."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
import memshift
from servers import engines

from comparison import trace
from comparison.contenders import CONTEXT, Ours, Peer, Setup, Transformers, over_http, tuned_vllm
from comparison.divergence import LISTED, Predictor, compare, predictions
from comparison.facts import Fact, draw_facts, system_message
from comparison.timing import CLIENTS, Json, at_once, in_turns, ratio, spread
from comparison.workload import USER, Workload

MIXES = {"none": None, "int8": "Q8_0", "int4": "Q4_K_M"}  # llama.cpp's, for each --quantize
FIGURES = ["kl", "first-token", "prefill", "decode", "trace"]
STREAM_CONTEXT = 1536
PREFILLED = 1000
DECODED = 32
ENDLESS = {"0": -100, "2": -100}  # SmolLM2's stop tokens


@dataclass
class Rival:
    one: Peer
    many: Peer
    predict: Predictor
    chat_url: str | None = None


def likeliest(url: str, ids: list[int], **fields: object) -> Json:
    body = {"prompt": ids, "max_tokens": 1, "temperature": 0, "logprobs": LISTED} | fields
    reply = httpx.post(url + "/v1/completions", json=body, trust_env=False, timeout=3600)
    steps = reply.raise_for_status().json()["choices"][0]["logprobs"]["top_logprobs"]
    return dict(next(iter(steps), {}))


def llama_cpp(setup: Setup, gguf: Path, flags: Sequence[str]) -> Rival:
    def start(slots: int, context: int, *own: object) -> str:
        own += ("--threads", setup.threads, "--parallel", slots, "--ctx-size", slots * context)
        server = engines.llama_server(gguf, setup.folder(), *own, *flags, native=True)
        return setup.stack.enter_context(server).url

    lone = start(1, CONTEXT, "--cache-ram", 0)
    shared = start(CLIENTS, STREAM_CONTEXT, "--cache-ram", 1024)
    many = over_http(setup, shared, lambda index: {"id_slot": index})

    def predict(ids: list[int]) -> Json:
        body = {"prompt": ids, "n_predict": 1, "n_probs": LISTED, "temperature": 0}
        reply = httpx.post(lone + "/completion", json=body, trust_env=False, timeout=3600).json()
        # It lists nothing for a token that ends inside a character.
        steps = reply.get("completion_probabilities", [])
        return {top["token"]: top["logprob"] for step in steps for top in step["top_logprobs"]}

    return Rival(over_http(setup, lone, lambda _: {}), many, predict, shared)


def vllm(setup: Setup) -> Rival:
    url = setup.stack.enter_context(tuned_vllm(setup.model, setup.threads)).url
    peer = over_http(setup, url, lambda _: {})
    return Rival(peer, peer, partial(likeliest, url), url)


def transformers(setup: Setup) -> Rival:
    """Its KL is that of bfloat16, even where it is timed in float32, which is the reference."""
    peer = Transformers(setup.model, setup.threads)
    return Rival(peer, peer, lambda ids: predictions(setup.model, "bfloat16")[tuple(ids)])


class LikeForLike:
    """Meets one rival at a time, since memory would not hold a larger model in them all."""

    def __init__(self, setup: Setup, quantize: str) -> None:
        self.model = setup.model
        self.filler = Workload(setup.model)
        self.ours = Ours.serve(setup, "--quantize", quantize)
        self.http = setup.stack.enter_context(httpx.Client(trust_env=False, timeout=3600))
        self.facts: list[Fact] = []

    def race(self, rival: Rival, figures: Sequence[str], notes: list[int], rounds: int) -> Json:
        self.prefill(rival, 64, rounds=1)  # Warms both sides up.
        measures: dict[str, Callable[[], object]] = {
            "kl": partial(self.divergence, rival),
            "first-token": lambda: [self.first_token(rival, n, rounds) for n in notes],
            "prefill": partial(self.prefill, rival, PREFILLED, rounds),
            "decode": lambda: [self.decode(rival, n, rounds) for n in (1, CLIENTS)],
            "trace": partial(self.trace, rival),
        }
        return {figure: measures[figure]() for figure in figures}

    def post(self, url: str, **body: object) -> Json:
        return dict(self.http.post(url, json=body).raise_for_status().json())

    def complete(self, ids: list[int], tokens: int, mode: str, **fields: object) -> Json:
        fields |= {"prompt": ids, "max_tokens": tokens, "temperature": 0, "user": USER}
        return self.post(
            self.ours.server.url + "/v1/completions", memshift={"mode": mode}, **fields
        )

    def against(
        self, rival: Rival, title: str, ours: Callable[[Json], object], cases: list[Json]
    ) -> Json:
        times = in_turns(title, {"ours": ours, "peer": lambda c: rival.one([c["ids"]], 1)}, cases)
        ms = {name: spread(own) for name, own in times.items()}
        return {"ms": ms, "times_as_fast": ratio(times["peer"], times["ours"])}

    def first_token(self, rival: Rival, notes: int, rounds: int) -> Json:
        if len(self.facts) < notes:
            self.facts = draw_facts(notes, self.filler)
        facts = self.facts[:notes]
        self.ours.client.warm([fact.note for fact in facts], user=USER)
        cases = []
        for _ in range(rounds):
            messages = [system_message(random.sample(facts, notes), True)]
            prompt = memshift.Prompt([*messages, random.choice(facts).question()], user=USER)
            cases.append({"prompt": prompt, "ids": list(self.ours.client.plan(prompt).token_ids)})
        found = self.against(rival, f"{notes} notes", lambda c: self.ours.ask(c["prompt"]), cases)
        return {"notes": notes} | found

    def prefill(self, rival: Rival, tokens: int, rounds: int) -> Json:
        cases = [{"ids": random.choices(range(1000, 9000), k=tokens)} for _ in range(rounds)]
        return self.against(rival, "prefill", lambda c: self.complete(c["ids"], 1, "full"), cases)

    def decode(self, rival: Rival, streams: int, rounds: int) -> Json:
        """The time of long answers less that of one token, to short prompts."""
        prompts = [[1000 + stream] for stream in range(streams)]
        peer = rival.one if streams == 1 else rival.many

        def ours(tokens: int) -> None:
            at_once(lambda ids: self.complete(ids, tokens, "full", logit_bias=ENDLESS), prompts)

        sides: dict[str, Callable[[int], object]] = {"ours": ours, "peer": partial(peer, prompts)}
        rates = {
            name: [1000 * streams * DECODED / (b - a) for a, b in zip(t[::2], t[1::2], strict=True)]
            for name, t in in_turns("decode", sides, [1, DECODED + 1] * rounds).items()
        }
        per_second = {name: spread(own) for name, own in rates.items()}
        against = ratio(rates["ours"], rates["peer"])
        return {"streams": streams, "per_second": per_second, "times_as_fast": against}

    def divergence(self, rival: Rival) -> Json:
        ours = partial(likeliest, self.ours.server.url, user=USER, memshift={"mode": "exact"})
        return compare(self.model, ours, rival.predict)

    def trace(self, rival: Rival) -> Json | None:
        if rival.chat_url is None:
            return None

        def chat(url: str, user: str, messages: list[Json]) -> Json:
            fields = {"max_tokens": trace.ANSWER_TOKENS, "temperature": 0, "user": user}
            return self.post(url + "/v1/chat/completions", messages=messages, **fields)

        def warm(run: trace.Run) -> None:
            self.ours.client.warm([fact.note for fact in run.stored], user=run.user)

        sides = partial(chat, self.ours.server.url), partial(chat, rival.chat_url)
        return trace.race(*sides, warm, self.filler)
