"""Chats over HTTP, with seeded notes that each hold a code."""

import itertools
import json
import random
import re
import string
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from typing import Any

from programs import Programs

NOTE_TOKENS = 90
OTHER_TOKENS = 128  # of the question, its heading and the template
ROUNDS = 5


class Client:
    """Its prompts have up to `tokens` tokens, of one byte each."""

    def __init__(self, programs: Programs, tokens: int) -> None:
        self._programs = programs
        self._random = random.Random(1)
        self._prompts = itertools.count()
        self.notes = [self._note() for _ in range((tokens - OTHER_TOKENS) // NOTE_TOKENS)]

    def _note(self) -> str:
        name = "".join(self._random.choices(string.ascii_lowercase, k=8))
        text = f"{name} has the code {self._random.randrange(10000, 99999)}. "
        return (text + "It was all as it had been. " * 3)[: NOTE_TOKENS - 2] + ".\n"

    def request(self, address: str, path: str, body: object = None) -> str:
        connection = HTTPConnection(address, timeout=self._programs.seconds_left(60))
        text = json.dumps(body) if body else None
        headers = {"Content-Type": "application/json"}
        connection.request("POST" if body else "GET", path, text, headers)
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        if response.status != 200:
            raise RuntimeError(text)
        return text

    def chat(self, address: str, content: object, max_tokens: int = 1, **fields: object) -> Any:
        # A random model's greedy answer would soon repeat one token.
        fields |= {"messages": [{"role": "user", "content": content}], "seed": 1}
        body = fields | {"max_tokens": max_tokens}
        return json.loads(self.request(address, "/v1/chat/completions", body))

    def warm(self, worker: str, corrector: str) -> None:
        """Each note is missed once, and then encoded in the background."""
        parts = [{"type": "text", "text": note, "memory": {}} for note in self.notes]
        self.chat(worker, [*parts, {"type": "text", "text": "?"}], memshift={"method": "cover"})
        while not re.search(r"encode_queue 0\b", self.request(corrector, "/metrics")):
            time.sleep(0.05)

    def new_prompt(self, tokens: int) -> list[dict[str, Any]]:
        """It shares no prefix with another, and the next ones differ in length, as for a graph."""
        number = next(self._prompts)
        notes = self._random.sample(self.notes, (tokens - OTHER_TOKENS) // NOTE_TOKENS)
        heading = f"{number}{':' * (1 + number % 16)}\n"
        question = f"What is the code of {self._random.choice(notes).split()[0]}?"
        parts = [{"type": "text", "text": note, "memory": {}} for note in notes]
        return [{"type": "text", "text": heading}, *parts, {"type": "text", "text": question}]

    def first_token(self, address: str, content: object) -> tuple[float, Any]:
        """At default settings. Gives the milliseconds, and memshift's report if there is one."""
        start = time.perf_counter()
        report = self.chat(address, content).get("memshift")
        return 1000 * (time.perf_counter() - start), report

    def decode_rate(self, address: str, streams: int, tokens: int) -> float:
        """Tokens a second, less the time to the first ones."""

        def run(length: int) -> tuple[float, int]:
            start = time.perf_counter()
            with ThreadPoolExecutor(streams) as pool:
                replies = pool.map(lambda n: self.chat(address, str(n), length), range(streams))
                count = sum(reply["usage"]["completion_tokens"] for reply in replies)
            return time.perf_counter() - start, count

        (short, few), (long, many) = run(1), run(tokens)
        return (many - few) / (long - short)


def check_reuse(report: Any) -> None:
    if report["chunk_misses"] or not report["repaired_tokens"]:
        raise RuntimeError(f"the notes were not reused: {report}")
