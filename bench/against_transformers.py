"""Times memshift's full prefill against transformers', in turns, and measures `serve`'s memory.

memshift is timed at an HTTP client, with tokenizing and the KV transfer counted. transformers is
timed around one forward call on ready token ids, with SDPA, that computes the last logits only.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import torch
import transformers

BINARY = Path(__file__).parents[1] / "build/bin/memshift"
WORDS = ["the", "old", "boat", "left", "a", "small", "town", "near", "our", "lake", "at", "night"]
POOL_MIB = 256  # Each of the two pools, and the chunk cache.
PAUSE = 0.25  # Lets the other side's threads stop spinning.


@dataclass
class Server:
    pid: int
    http: str
    dtype: str
    weights_mib: int

    def chat(self, content: object, mode: str) -> int:
        """Asks for one token, and returns the prompt's length."""
        messages = [{"role": "user", "content": content}]
        body = {"messages": messages, "max_tokens": 1, "memshift": {"mode": mode}}
        connection = HTTPConnection(self.http)
        connection.request("POST", "/v1/chat/completions", json.dumps(body))
        reply = json.load(connection.getresponse())
        connection.close()
        if "error" in reply:
            raise SystemExit(reply["error"]["message"])
        return int(reply["usage"]["prompt_tokens"])


@contextmanager
def serve(model: str, threads: int) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as data, tempfile.TemporaryFile("w+") as log:
        flags = ["--model", model, "--data", data, "--device", "cpu", "--threads", str(threads)]
        flags += ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0", "--log-level", "info"]
        flags += ["--kv-pool", f"{POOL_MIB}MiB", "--chunk-cache", f"{POOL_MIB}MiB"]
        command = [str(BINARY), "serve", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process:
            try:
                assert process.stdout
                ready = re.search(r"http=(\S+)", process.stdout.readline())
                said = os.pread(log.fileno(), 1 << 16, 0).decode()
                loaded = re.search(r"cpu \((\w+),.*: (\d+) MiB of weights", said)
                if not ready or not loaded:
                    raise SystemExit(said)
                yield Server(process.pid, ready[1], loaded[1], int(loaded[2]))
            finally:
                process.terminate()


def words(count: int) -> str:
    return " ".join(random.choices(WORDS, k=count))


def milliseconds(work: Callable[[], object]) -> float:
    time.sleep(PAUSE)
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def compare_prefill(server: Server, model: Any, tokens: int, rounds: int) -> dict[str, float]:
    text = words(tokens - server.chat("", "full"))
    tokens = server.chat(text, "full")
    ids = torch.randint(model.config.vocab_size, (1, tokens))
    model(ids, logits_to_keep=1)
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(milliseconds(lambda: server.chat(text, "full")))
        theirs.append(milliseconds(lambda: model(ids, logits_to_keep=1)))
    return {
        "tokens": tokens,
        "memshift_ms": round(statistics.median(ours), 1),
        "transformers_ms": round(statistics.median(theirs), 1),
        "speedup": round(statistics.median(theirs) / statistics.median(ours), 2),
    }


def measure_memory(server: Server) -> dict[str, int]:
    """The peak over the server's life, after more notes and prompts than its pools hold."""
    notes = [{"type": "text", "text": words(90), "memory": {}} for _ in range(160)]
    for first in range(0, len(notes), 10):
        server.chat(notes[first : first + 10], "repair")
    for _ in range(10):
        server.chat(random.sample(notes, 40), "repair")
    status = Path(f"/proc/{server.pid}/status").read_text()
    (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", status)
    return {
        "peak_resident_mib": int(peak_kib) // 1024,
        "weights_mib": server.weights_mib,
        "pools_mib": 3 * POOL_MIB,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--tokens", type=int, nargs="+", default=[1000, 4000])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    flags = parser.parse_args()
    random.seed(1)
    torch.set_num_threads(flags.threads)
    with serve(flags.model, flags.threads) as server, torch.inference_mode():
        model = transformers.AutoModelForCausalLM.from_pretrained(
            flags.model,
            dtype=torch.bfloat16 if server.dtype == "bf16" else torch.float32,
            attn_implementation="sdpa",
        )
        prefill = [compare_prefill(server, model, count, flags.rounds) for count in flags.tokens]
        result = {"model": flags.model, "dtype": server.dtype, "threads": flags.threads}
        print(json.dumps(result | {"prefill": prefill, "memory": measure_memory(server)}, indent=2))


if __name__ == "__main__":
    main()
