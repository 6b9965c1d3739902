"""Memory and speed of one Llama model in bf16, quantized at load, and as llama-quantize's files.

All run at once, and take turns in each round. It needs the llama.cpp of `./run interop`.
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import httpx
from servers import engines
from servers.gguf_file import quantize, write_gguf
from servers.process import Running

POOL_MIB = 128
PROMPT_TOKENS = 400
ANSWER_TOKENS = 33


def seconds(server: Running, prompt_tokens: int, answer_tokens: int) -> float:
    body = {
        "prompt": list(range(1000, 1000 + prompt_tokens)),
        "max_tokens": answer_tokens,
        "temperature": 0,
        "logit_bias": {"0": -100, "2": -100},  # SmolLM2's stop tokens
        "memshift": {"mode": "full"},
    }
    start = time.perf_counter()
    reply = httpx.post(server.url + "/v1/completions", json=body, timeout=600, trust_env=False)
    elapsed = time.perf_counter() - start
    if reply.raise_for_status().json()["usage"]["completion_tokens"] != answer_tokens:
        raise RuntimeError("the answer stopped early")
    return elapsed


def speeds(server: Running) -> tuple[float, float]:
    """Tokens a second, of prefill and of decode."""
    decode = seconds(server, 1, ANSWER_TOKENS) - seconds(server, 1, 1)
    return PROMPT_TOKENS / seconds(server, PROMPT_TOKENS, 1), (ANSWER_TOKENS - 1) / decode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--mixes", nargs="+", default=["Q8_0", "Q4_0", "Q4_K_M"])
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    folder = engines.model_folder(flags.model)
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        plain = write_gguf(folder, scratch / "plain.gguf", bf16=True)
        models = {kind: (folder, kind) for kind in ("none", "int8", "int4")}
        for mix in flags.mixes:
            quantize(plain, scratch / f"{mix}.gguf", mix)
            models[mix] = scratch / f"{mix}.gguf", "none"
        servers = {}
        for name, (model, kind) in models.items():
            own = ["--model", model, "--quantize", kind, "--data", scratch / name]
            own += ["--grpc", "127.0.0.1:0"]
            servers[name] = stack.enter_context(
                engines.memshift("serve", *own, "--device", "cpu", "--kv-pool", f"{POOL_MIB}MiB")
            )
            speeds(servers[name])
        rounds = [{n: speeds(server) for n, server in servers.items()} for _ in range(flags.rounds)]
        print("Weights  File, MiB  Resident less the pool  Prefill over bf16's  Decode over bf16's")
        for name, server in servers.items():
            size = models[name][0].stat().st_size >> 20 if name in flags.mixes else "-"
            prefill, decode = (
                statistics.median(r[name][i] / r["none"][i] for r in rounds) for i in (0, 1)
            )
            resident = server.resident_mib() - POOL_MIB
            print(f"{name:7}{size:>11}{resident:24}{prefill:21.2f}{decode:20.2f}")


if __name__ == "__main__":
    main()
