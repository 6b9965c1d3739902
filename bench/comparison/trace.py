"""A replayed trace of agents: several users, whose notes change and whose chats grow."""

import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from comparison.facts import Fact, draw_facts, system_message
from comparison.timing import Json
from comparison.workload import Workload

USERS = 4
TURNS = 4
USER_NOTES = 24
RETRIEVED = 10
ANSWER_TOKENS = 96  # at most; an answer ends by itself
STREAMS = [1, USERS]
BOUND = 2  # times the peer's median latency for one client

# Takes a user and their messages, and gives OpenAI's reply.
Chat = Callable[[str, list[Json]], Json]


@dataclass
class Run:
    """One user's chat. A note is edited before each turn, so its chunk is cold when it comes."""

    user: str
    stored: list[Fact]  # before the chat
    turns: list[tuple[list[Fact], Fact]]  # the retrieved notes, and the one that is asked about

    @classmethod
    def draw(cls, user: str, filler: Workload) -> "Run":
        facts = draw_facts(USER_NOTES, filler)
        run = cls(user, facts.copy(), [])
        for _ in range(TURNS):
            edited = random.randrange(USER_NOTES)
            facts[edited] = Fact.draw(facts[edited].subject, filler)
            retrieved = random.sample(facts, RETRIEVED)
            run.turns.append((retrieved, random.choice(retrieved)))
        return run


def replay(runs: list[Run], chat: Chat, marked: bool, streams: int) -> Json:
    def talk(run: Run) -> list[tuple[float, bool, int]]:
        history: list[Json] = []
        turns = []
        for retrieved, asked in run.turns:
            history.append(asked.question())
            start = time.perf_counter()
            reply = chat(run.user, [system_message(retrieved, marked), *history])
            seconds = time.perf_counter() - start
            answer = reply["choices"][0]["message"]["content"]
            history.append({"role": "assistant", "content": answer})
            turns.append((seconds, asked.value in answer, reply["usage"]["completion_tokens"]))
        return turns

    start = time.perf_counter()
    with ThreadPoolExecutor(streams) as pool:
        turns = [turn for own in pool.map(talk, runs) for turn in own]
    rate = len(turns) / (time.perf_counter() - start)
    seconds, right, tokens = zip(*turns, strict=True)
    return {
        "streams": streams,
        "per_second": round(rate, 3),
        "median_seconds": round(statistics.median(seconds), 2),
        "p90_seconds": round(statistics.quantiles(seconds, n=10)[-1], 2),
        "right": f"{sum(right)} of {len(turns)}",
        "answer_tokens": statistics.mean(tokens),
    }


def race(ours: Chat, peer: Chat, warm: Callable[[Run], object], filler: Workload) -> Json:
    """Each number of streams gets new users, and both sides get the same."""
    found: dict[str, list[Json]] = {"ours": [], "peer": []}
    for streams in STREAMS:
        runs = [Run.draw(f"user {streams}.{number}", filler) for number in range(USERS)]
        for run in runs:
            warm(run)
        found["peer"].append(replay(runs, peer, False, streams))
        found["ours"].append(replay(runs, ours, True, streams))
    bound = BOUND * found["peer"][0]["median_seconds"]
    best = {
        side: max((own["per_second"] for own in replays if own["p90_seconds"] <= bound), default=0)
        for side, replays in found.items()
    }
    ratio = round(best["ours"] / best["peer"], 2) if best["peer"] else None
    return found | {"bound_seconds": bound, "per_second_within_bound": best, "ratio": ratio}
