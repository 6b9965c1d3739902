"""The store, a corrector and a worker as three processes, timed from an HTTP client."""

import json
import random
import re
import statistics
import string
import time
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from programs import Programs

NOTE_TOKENS = 90
QUESTION_TOKENS = 48  # With the template's own.
ROUNDS = 5


class Client:
    def __init__(self, programs: Programs, tokens: int) -> None:
        self._programs = programs
        self._random = random.Random(1)
        self._count = (tokens - QUESTION_TOKENS) // NOTE_TOKENS
        letters = string.ascii_lowercase
        self.notes = [
            "".join(self._random.choices(letters, k=NOTE_TOKENS))
            for _ in range(self._count + 2 * ROUNDS + 2)
        ]
        self._prompts = 0

    def request(self, address: str, path: str, body: object = None) -> str:
        connection = HTTPConnection(address, timeout=self._programs.seconds_left(60))
        connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
        response = connection.getresponse()
        text = response.read().decode()
        connection.close()
        if response.status != 200:
            raise RuntimeError(text)
        return text

    def chat(
        self, worker: str, notes: list[str], mode: str, max_tokens: int = 1, question: str = "?"
    ) -> Any:
        parts: list[object] = [{"type": "text", "text": note, "memory": {}} for note in notes]
        body = {
            "messages": [{"role": "user", "content": [*parts, {"text": question}]}],
            "max_tokens": max_tokens,
            "seed": 1,  # A random model's greedy answer would soon repeat one token.
            "memshift": {"mode": mode, "recompute": 0.1},
        }
        return json.loads(self.request(worker, "/v1/chat/completions", body))

    def warm(self, worker: str, corrector: str) -> None:
        """Each note is missed once, and then encoded in the background."""
        for note in self.notes:
            self.chat(worker, ["-", note], "repair")
        while not re.search(r"encode_queue 0\b", self.request(corrector, "/metrics")):
            time.sleep(0.05)

    def time_repair(self, worker: str) -> dict[str, Any]:
        times = []
        for _ in range(ROUNDS + 1):
            # A new first note, so that no prefix is cached, and a new length, so that no graph is.
            self._prompts += 1
            rest = self._random.sample(self.notes, self._count - 1)
            start = time.perf_counter()
            notes = [self.notes[self._prompts], *rest]
            report = self.chat(worker, notes, "repair", question="?" * self._prompts)["memshift"]
            times.append(1000 * (time.perf_counter() - start))
            if report["chunk_hits"] != self._count:
                raise RuntimeError(f"not every note was reused: {report}")
        return {
            "ttft_ms": statistics.median(times[1:]),
            "transfer": report["transfer"],
            "stage_ms": report["stage_ms"],
        }

    def answer(self, worker: str) -> str:
        notes = self.notes[: self._count]
        return str(self.chat(worker, notes, "full", max_tokens=64)["choices"])


def time_services(
    programs: Programs, model_flags: list[str], tokens: int, data: Path
) -> dict[str, Any]:
    grpc = ["--grpc", "127.0.0.1:0"]
    client = Client(programs, tokens)
    result = {}
    with (
        programs.server("store", "--data", data, *grpc) as store,
        programs.server("corrector", "--store", store["grpc"], *grpc, *model_flags) as corrector,
    ):
        for transfer in ["auto", "inline"]:
            flags = ["--corrector", corrector["grpc"], "--transfer", transfer, *model_flags]
            with programs.server("worker", *flags) as worker:
                if transfer == "auto":
                    client.warm(worker["http"], corrector["http"])
                result[transfer] = client.time_repair(worker["http"])
                result[transfer]["answer"] = client.answer(worker["http"])
    if result["auto"].pop("answer") != result["inline"].pop("answer"):
        raise RuntimeError("the answer depends on how the KV travelled")
    return result
