"""Times one `serve` under a flood, or beside another build of it."""

import argparse
import itertools
import json
import random
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import httpx
import numpy
from comparison.timing import CLIENTS, Json, at_once, in_turns, ratio, spread
from comparison.workload import Workload, prompt
from servers import engines

# The bias keeps an answer from ending early, in SmolLM2's vocabulary.
GREEDY = {"temperature": 0, "logit_bias": {"2": -100}}


class Serve:
    def __init__(self, stack: ExitStack, binary: Path, model: str) -> None:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        keys = ["--keys", f"{folder}/keys"]
        add = [str(binary), "key", "add", *keys, "--tenant"]
        self.keys = {to: subprocess.check_output([*add, to]).strip() for to in ("quiet", "flood")}
        flags = [*keys, "--model", model, "--data", f"{folder}/data", "--audit-rate", "0"]
        serve = engines.memshift("serve", *flags, "--grpc", "127.0.0.1:0", binary=binary)
        self.server = stack.enter_context(serve)
        self.http = httpx.Client(base_url=self.server.url, timeout=900, trust_env=False)

    def ask(
        self, chat: object, tokens: int = 1, tenant: str = "quiet", user: str = "ana", **reuse: str
    ) -> Json:
        body = {"messages": chat, "max_tokens": tokens, "user": user, "memshift": reuse}
        key = {b"Authorization": b"Bearer " + self.keys[tenant]}
        reply = self.http.post("/v1/chat/completions", json=body | GREEDY, headers=key)
        return dict(reply.raise_for_status().json())


def flood(serve: Serve, work: Workload, rounds: int) -> Json:
    """A tenant's requests of 200 tokens, alone and beside four clients' of 4,000."""

    def quiet() -> list[float]:
        times = []
        for _ in range(15):
            messages = prompt(text=work.text(165)).messages
            time.sleep(random.uniform(0, 0.5))
            start = time.perf_counter()
            serve.ask(messages, mode="full")
            times.append(1000 * (time.perf_counter() - start))
        return times

    def send(stop: threading.Event) -> int:
        answered = 0
        while not stop.is_set():
            serve.ask(prompt(text=work.text(4000)).messages, tenant="flood", mode="full")
            answered += 1
        return answered

    idle, flooded = [], []
    for _ in range(rounds):
        idle += quiet()
        with ThreadPoolExecutor(4) as pool:
            stop = threading.Event()
            senders = [pool.submit(send, stop) for _ in range(4)]
            time.sleep(1)
            flooded += quiet()
            stop.set()
        assert all(sender.result() for sender in senders)
    alone, beside = numpy.percentile([idle, flooded], 95, axis=1).tolist()
    return {"idle_p95_ms": alone, "flooded_p95_ms": beside, "ratio": beside / alone}


def peak_mib(serve: Serve, texts: list[str]) -> int:
    """Over 16 conversations at once, each of three turns."""

    def talk(number: int) -> None:
        messages = [{"role": "user", "content": texts[number]}]
        for _ in range(3):
            reply = serve.ask(messages, 16, user=f"user{number}")
            messages += [reply["choices"][0]["message"], {"role": "user", "content": "Go on."}]

    at_once(talk, range(CLIENTS))
    return serve.server.resident_mib("VmHWM")


def against(sides: dict[str, Serve], work: Workload, rounds: int) -> Json:
    """Each time is this build's over the other's."""
    texts = [work.text(1000) for _ in range(CLIENTS)]
    result: Json = {"peak_mib": {name: peak_mib(serve, texts) for name, serve in sides.items()}}
    notes = work.notes(40)

    def some(seed: int, count: int) -> object:
        return prompt(random.Random(seed).sample(notes, count)).messages

    for serve, seed in itertools.product(sides.values(), [-1001, -1002]):
        while serve.ask(some(seed, 40), method="cover")["memshift"]["chunk_misses"]:
            time.sleep(10)  # The notes are being encoded.
    cases: dict[str, Callable[[Serve, int], object]] = {
        "first token, full": lambda serve, seed: serve.ask(some(seed, 10), mode="full"),
        "first token, 10 notes": lambda serve, seed: serve.ask(some(seed, 10), method="cover"),
        "first token, 40 notes": lambda serve, seed: serve.ask(some(seed, 40), method="cover"),
        "64 tokens": lambda serve, seed: serve.ask(some(seed, 0), 64, mode="full"),
        "16 chats": lambda serve, seed: at_once(
            lambda n: serve.ask(some(1000 * seed + n, 10), 8, method="cover"), range(CLIENTS)
        ),
    }
    for title, case in cases.items():
        asks = {name: partial(case, serve) for name, serve in sides.items()}
        times = in_turns(title, asks, range(1, rounds + 1))
        result[title] = {"ms": spread(times["this"])["median"], **ratio(*times.values())}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--against", type=Path, help="another build's binary; else the flood")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    random.seed(1)
    work = Workload(flags.model)
    with ExitStack() as stack:
        this = Serve(stack, engines.BINARY, flags.model)
        if flags.against:
            sides = {"this": this, "other": Serve(stack, flags.against, flags.model)}
            print(json.dumps(against(sides, work, flags.rounds), indent=2))
        else:
            print(json.dumps(flood(this, work, flags.rounds), indent=2))


if __name__ == "__main__":
    main()
