"""vLLM alone, against itself fed by a corrector on its GPU, and against the built-in worker."""

import importlib.util
import json
import os
import re
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from programs import Programs, Skipped
from shapes import Shape

from client import ROUNDS, Client, check_reuse

NEEDED = ["vllm", "grpc", "google.protobuf", "httpx", "ml_dtypes"]
STREAMS = 32
DECODED = 128

# Takes a figure's name, its value and its target.
Record = Callable[[str, float, float], None]


@contextmanager
def vllm(client: Client, programs: Programs, flags: list[str], log: Path) -> Iterator[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", *flags]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    paths = [str(programs.root / "python"), *filter(None, [os.environ.get("PYTHONPATH")])]
    own = {"PYTHONPATH": ":".join(paths), "HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}
    own |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    with log.open("w") as file:
        process = subprocess.Popen(
            command, env=os.environ | own, stdout=file, stderr=file, start_new_session=True
        )
    try:
        while process.poll() is None and programs.seconds_left(1):
            with suppress(ConnectionError):
                client.request(f"127.0.0.1:{port}", "/health")
                break
            time.sleep(0.2)
        else:
            raise RuntimeError(f"vLLM did not start: {log.read_text()[-3000:]}")
        yield f"127.0.0.1:{port}"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def vllm_flags(model: Path, corrector: str, device: str, ranks: int, context: int) -> list[str]:
    connector = {
        "kv_connector": "MemshiftConnector",
        "kv_connector_module_path": "memshift.vllm",
        "kv_role": "kv_consumer",
        "kv_load_failure_policy": "recompute",
        "kv_connector_extra_config": {"corrector": corrector},
    }
    flags = [str(model), "--load-format=memshift", f"--kv-transfer-config={json.dumps(connector)}"]
    flags += [f"--tensor-parallel-size={ranks}", f"--max-model-len={context}"]
    return [*flags, "--gpu-memory-utilization=0.6" if device == "cuda" else "--enforce-eager"]


def first_token(client: Client, engine: str, worker: str, tokens: int) -> float:
    """The median of the rounds' speed-ups. vLLM's salts keep the two sides' caches apart."""
    ratios = []
    for _ in range(ROUNDS + 1):
        parts = client.new_prompt(tokens)
        alone, _ = client.first_token(engine, "".join(part["text"] for part in parts))
        ours, report = client.first_token(worker, parts)
        ratios.append(alone / ours)
        if report["transfer"] != "kv_connector":
            raise RuntimeError(f"no KV was handed over: {report}")
    check_reuse(report)
    return statistics.median(ratios[1:])


def race(
    programs: Programs, shape: Shape, model: Path, device: str, ranks: int, record: Record
) -> dict[str, Any]:
    if lacking := [name for name in NEEDED if not has_module(name)]:
        raise Skipped(f"this Python lacks {', '.join(lacking)}")
    script = programs.root / "write_weights.py"
    programs.output([sys.executable, script, model, saved := model / "saved", device], 120, False)
    lengths = {shape.usual_tokens: 3, shape.tokens[-1]: 6}
    client = Client(programs, max(lengths))
    flags = ["--model", str(saved), "--device", device, "--tensor-parallel", str(ranks)]
    flags += ["--grpc", "127.0.0.1:0", "--data", str(model / "data")]
    log = model / "vllm.log"
    with ExitStack() as stack:
        own = stack.enter_context(programs.server("serve", *flags))
        client.warm(own["http"], own["http"])
        flags = vllm_flags(saved, own["grpc"], device, ranks, max(lengths))
        engine = stack.enter_context(vllm(client, programs, flags, log))
        flags = ["--corrector", own["grpc"], "--engine", "vllm", "--engine-url", f"http://{engine}"]
        worker = stack.enter_context(programs.server("worker", *flags, "--pass-through=false"))
        for tokens, target in lengths.items():
            gain = first_token(client, engine, worker["http"], tokens)
            record(f"first token through vLLM against vLLM alone, {tokens} tokens", gain, target)
        rates = [
            [client.decode_rate(side, STREAMS, DECODED) for side in (own["http"], engine)]
            for _ in range(3)
        ]
        share = statistics.median(ours / theirs for ours, theirs in rates)
        record(f"built-in decode against vLLM's, batch {STREAMS}", share, 0.8)
    borrowed = re.findall(r"([\d.]+)% of the weights are the corrector's", log.read_text())
    return {
        "borrowed_percent": min(map(float, borrowed), default=0),
        "kv_went_through_the_host": "KV goes through the host" in log.read_text(),
    }


def has_module(name: str) -> bool:
    parent = name.rpartition(".")[0]
    return (not parent or has_module(parent)) and importlib.util.find_spec(name) is not None
