"""Figures of memshift in its worse cases, each as a multiple of its time in a plainer one."""

import json
import random
import subprocess
import time
from collections.abc import Callable
from functools import partial

import httpx
import memshift
from servers import engines
from servers.process import free_port

from comparison.contenders import Ours, Setup
from comparison.timing import Json, at_once, in_turns, ratio
from comparison.workload import USER, Workload, prompt

MIXED_REQUESTS = 2000
SHORT_NOTE_TOKENS = [4, 8, 16, 32, 64]
NOTES_PER_USER = 100
USERS = 50  # And ten times as many.


def _shuffled(notes: list[str], count: int, rounds: int) -> list[memshift.Prompt]:
    return [prompt(random.sample(notes, count)) for _ in range(rounds)]


def _settle(ours: Ours) -> None:
    """Waits until no note is being encoded in the background."""

    def work() -> list[str]:
        lines = httpx.get(f"{ours.server.url}/metrics", trust_env=False).text.splitlines()
        names = "memshift_corrector_encode_queue", "memshift_corrector_chunk_builds"
        return [line for line in lines if line.startswith(names)]

    before = None
    while before != (now := work()) or "memshift_corrector_encode_queue 0" not in now:
        before = now
        time.sleep(1)


def from_the_store(setup: Setup, rounds: int) -> Json:
    """Each role is a process, and one of the two correctors has no room for chunks."""
    store = f"127.0.0.1:{free_port()}"
    setup.role("store", "--grpc", store, "--data", setup.folder())
    sides = {}
    for name, cache in {"resident": "1GiB", "stored": 1}.items():
        address = f"127.0.0.1:{free_port()}"
        setup.role("corrector", "--grpc", address, "--store", store, "--chunk-cache", cache)
        worker = setup.role("worker", "--corrector", address)
        client = memshift.Client(store, corrector=address, worker=worker.url)
        sides[name] = Ours(worker, address, setup.stack.enter_context(client))
    notes = Workload(setup.model).notes(40)
    sides["resident"].client.warm(notes, user=USER)

    def ask(ours: Ours, question: memshift.Prompt) -> None:
        if ours.ask(question)["memshift"]["chunk_misses"]:
            raise SystemExit("a chunk was not in the store")

    asks = {name: partial(ask, ours) for name, ours in sides.items()}
    times = in_turns("from the store", asks, _shuffled(notes, 40, rounds + 1))
    return {"stored": ratio(times["stored"][1:], times["resident"][1:])}


def nothing_to_reuse(setup: Setup, rounds: int) -> Json:
    ours, workload = Ours.serve(setup), Workload(setup.model)
    ours.ask(prompt(workload.notes(10)), mode="exact")
    kinds: dict[str, Callable[[], Callable[..., memshift.Prompt]]] = {
        "all_misses": lambda: partial(prompt, workload.notes(10)),
        "no_notes": lambda: partial(prompt, (), workload.text(900)),
    }
    sides: dict[str, Callable[[Callable[..., memshift.Prompt]], object]] = {
        "exact": lambda make: ours.ask(make(side=0), mode="exact"),
        "default": lambda make: ours.ask(make(side=1)),
    }
    ratios: dict[str, list[list[float]]] = {kind: [[], []] for kind in kinds}
    for kind, new in list(kinds.items()) * rounds:
        times = in_turns(kind, sides, [new()])
        ratios[kind][0] += times["default"]
        ratios[kind][1] += times["exact"]
        _settle(ours)
    return {kind: ratio(*pair) for kind, pair in ratios.items()}


def break_even(setup: Setup, rounds: int) -> Json:
    """Repair of one short note, forced by naming the method, against computing it."""
    ours, workload = Ours.serve(setup), Workload(setup.model)
    sides: dict[str, Callable[[str], object]] = {
        "exact": lambda note: ours.ask(prompt([note], side=0), mode="exact"),
        "repair": lambda note: ours.ask(prompt([note], side=1), method="cover"),
    }
    ratios, firsts = {}, workload.words()
    for tokens in SHORT_NOTE_TOKENS:
        # A first token of its own keeps each note out of the prefix cache.
        notes = [f"{next(firsts)} {workload.text(tokens - 1)}" for _ in range(2 * rounds)]
        ours.client.warm(notes, user=USER)
        times = in_turns(f"a note of {tokens} tokens", sides, notes)
        ratios[f"{tokens}_tokens"] = ratio(times["repair"], times["exact"])
    return ratios


def _mixed_request(ours: Ours, workload: Workload, notes: list[str], number: int) -> None:
    user, luck = f"user {number % 4}", random.Random(number)
    parts = [memshift.memory_part(note) for note in luck.sample(notes, luck.randint(1, 3))]
    reuse: Json = {}
    match luck.choices(["repair", "shift", "exact", "session", "edit"], [14, 2, 1, 2, 1])[0]:
        case "shift":
            reuse = {"method": "shift"}
        case "exact":
            reuse = {"mode": "exact"}
        case "session":
            reuse = {"session": f"run {number % 40}", "kv_budget": 256}
        case "edit":
            ours.client.put(workload.text(30), user=user, id="diary")
            parts.append({"type": "text", "memory": {"id": "diary"}})
    messages = [{"role": "user", "content": [*parts, memshift.text_part(f"Who, in {number}?")]}]
    ours.ask(memshift.Prompt(messages, user=user), luck.randint(1, 3), **reuse)


def after_use(setup: Setup, rounds: int) -> Json:
    """A new server's first 100 requests, in turns with the same on one that has had many."""
    used, workload = Ours.serve(setup), Workload(setup.model)
    notes = workload.notes(12)
    at_once(partial(_mixed_request, used, workload, notes), range(MIXED_REQUESTS))
    _settle(used)
    new = Ours.serve(setup)
    for ours in used, new:
        ours.client.warm(notes, user=USER)
    times = in_turns("after use", {"used": used.ask, "new": new.ask}, _shuffled(notes, 4, 100))
    return {
        "after_use": ratio(times["used"], times["new"]),
        "peak_resident_mib": used.server.resident_mib("VmHWM"),
    }


def with_more_notes(setup: Setup, rounds: int) -> Json:
    """Only the notes that are asked for have KV."""
    workload, sides = Workload(setup.model), {}
    texts = workload.notes(NOTES_PER_USER)
    for name, users in {"few": USERS, "many": 10 * USERS}.items():
        ours = sides[name] = Ours.serve(setup)
        rows = (
            json.dumps({"user": user or USER, "id": id, "text": text})
            for user in range(users)
            for id, text in enumerate(texts)
        )
        command = [str(engines.BINARY), "memory", "import", "-", "--server", ours.address]
        subprocess.run(command, input="\n".join(rows), text=True, check=True, capture_output=True)

    def by_id(ids: list[int]) -> memshift.Prompt:
        parts = [{"type": "text", "memory": {"id": str(id)}} for id in ids]
        content = [*parts, memshift.text_part("Who bought the bicycle?")]
        return memshift.Prompt([{"role": "user", "content": content}], user=USER)

    for ours in sides.values():
        ours.ask(by_id(list(range(12))))
        _settle(ours)
    prompts = [by_id(random.sample(range(12), 10)) for _ in range(3 * rounds)]
    times = in_turns("more notes", {name: ours.ask for name, ours in sides.items()}, prompts)
    return {
        "ten_times_the_notes": ratio(times["many"], times["few"]),
        "resident_mib": {name: ours.server.resident_mib() for name, ours in sides.items()},
    }


FIGURES = {
    figure.__name__: figure
    for figure in (break_even, from_the_store, nothing_to_reuse, with_more_notes, after_use)
}
