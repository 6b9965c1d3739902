"""The guarded default against llama.cpp with weights of the same precision."""

import random
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import httpx
import memshift
from servers import engines

from comparison import trace
from comparison.contenders import CONTEXT, LLAMA, Ours, Peer, Setup, over_http
from comparison.divergence import LISTED, Reference
from comparison.facts import draw_facts, system_message
from comparison.timing import CLIENTS, Json, at_once, in_turns, ratio, spread
from comparison.workload import USER, Workload

MIXES = {"none": None, "int8": "Q8_0", "int4": "Q4_K_M"}  # llama.cpp's, for each --quantize
STREAM_CONTEXT = 1536
PREFILLED = 1000
DECODED = 32
ENDLESS = {"0": -100, "2": -100}  # SmolLM2's stop tokens


class LikeForLike:
    def __init__(self, setup: Setup, quantize: str, gguf: Path, flags: Sequence[str]) -> None:
        self.filler = Workload(setup.model)
        self.ours = Ours.serve(setup, "--quantize", quantize)
        self.http = setup.stack.enter_context(httpx.Client(trust_env=False, timeout=3600))

        def llama(slots: int, context: int, *own: object) -> str:
            own += ("--threads", setup.threads, "--parallel", slots, "--ctx-size", slots * context)
            server = engines.llama_server(gguf, setup.folder(), *own, *flags, native=True)
            return setup.stack.enter_context(server).url

        self.lone = llama(1, CONTEXT, "--cache-ram", 0)
        self.shared = llama(CLIENTS, STREAM_CONTEXT, "--cache-ram", 1024)
        self.peers: dict[str, Peer] = {LLAMA: over_http(setup, self.lone, lambda _: {})}
        self.many = over_http(setup, self.shared, lambda index: {"id_slot": index})

    def post(self, url: str, **body: object) -> Json:
        return dict(self.http.post(url, json=body).raise_for_status().json())

    def complete(self, ids: list[int], tokens: int, mode: str, **fields: object) -> Json:
        fields |= {"prompt": ids, "max_tokens": tokens, "temperature": 0, "user": USER}
        return self.post(
            self.ours.server.url + "/v1/completions", memshift={"mode": mode}, **fields
        )

    def against_fastest(
        self, title: str, ours: Callable[[Json], object], cases: list[Json]
    ) -> Json:
        def theirs(peer: Peer, case: Json) -> None:
            peer([case["ids"]], 1)

        sides = {"ours": ours} | {name: partial(theirs, peer) for name, peer in self.peers.items()}
        times = in_turns(title, sides, cases)
        fastest = min(self.peers, key=lambda name: statistics.median(times[name]))
        ms = {name: spread(own) for name, own in times.items()}
        return {"ms": ms, "against_fastest": ratio(times[fastest], times["ours"])}

    def first_token(self, notes: int, rounds: int) -> Json:
        facts = draw_facts(notes, self.filler)
        self.ours.client.warm([fact.note for fact in facts], user=USER)
        cases = []
        for _ in range(rounds):
            messages = [system_message(random.sample(facts, notes), True)]
            prompt = memshift.Prompt([*messages, random.choice(facts).question()], user=USER)
            cases.append({"prompt": prompt, "ids": list(self.ours.client.plan(prompt).token_ids)})
        found = self.against_fastest(f"{notes} notes", lambda c: self.ours.ask(c["prompt"]), cases)
        return {"notes": notes} | found

    def prefill(self, tokens: int, rounds: int) -> Json:
        cases = [{"ids": random.choices(range(1000, 9000), k=tokens)} for _ in range(rounds)]
        return self.against_fastest("prefill", lambda c: self.complete(c["ids"], 1, "full"), cases)

    def decode(self, streams: int, rounds: int) -> Json:
        """The time of long answers less that of one token, to short prompts."""
        prompts = [[1000 + stream] for stream in range(streams)]
        peer = self.peers[LLAMA] if streams == 1 else self.many

        def ours(tokens: int) -> None:
            at_once(lambda ids: self.complete(ids, tokens, "full", logit_bias=ENDLESS), prompts)

        sides: dict[str, Callable[[int], object]] = {"ours": ours, LLAMA: partial(peer, prompts)}
        rates = {
            name: [1000 * streams * DECODED / (b - a) for a, b in zip(t[::2], t[1::2], strict=True)]
            for name, t in in_turns("decode", sides, [1, DECODED + 1] * rounds).items()
        }
        per_second = {name: spread(own) for name, own in rates.items()}
        against = ratio(rates["ours"], rates[LLAMA])
        return {"streams": streams, "per_second": per_second, "against_llama_cpp": against}

    def divergence(self, reference: Reference) -> Json:
        def ours(ids: list[int]) -> Json:
            reply = self.complete(ids, 1, "exact", logprobs=LISTED)
            return dict(next(iter(reply["choices"][0]["logprobs"]["top_logprobs"]), {}))

        def peer(ids: list[int]) -> Json:
            fields = {"n_predict": 1, "n_probs": LISTED, "temperature": 0}
            reply = self.http.post(self.lone + "/completion", json={"prompt": ids} | fields).json()
            # It lists nothing for a token that ends inside a character.
            steps = reply.get("completion_probabilities", [])
            return {top["token"]: top["logprob"] for step in steps for top in step["top_logprobs"]}

        return reference.compare(ours, peer)

    def trace(self) -> Json:
        def chat(url: str, user: str, messages: list[Json]) -> Json:
            fields = {"max_tokens": trace.ANSWER_TOKENS, "temperature": 0, "user": user}
            return self.post(url + "/v1/chat/completions", messages=messages, **fields)

        def warm(run: trace.Run) -> None:
            self.ours.client.warm([fact.note for fact in run.stored], user=run.user)

        sides = partial(chat, self.ours.server.url), partial(chat, self.shared)
        return trace.race(*sides, warm, self.filler)
