"""Counts what each kind of work asks of a GPU, on the simulator: bytes to or from the host, waits
and launches. The model has the KV and the vocabulary of Qwen3-8B, and little else."""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import memshift
import numpy
from gpu_check import shapes
from memshift._kv import staged_fields
from memshift._ring import Ring
from memshift._rpc import Call, nothing
from servers import engines
from servers.process import free_port, run_server

SHAPE = shapes.Shape("counted", "qwen3", 36, 64, 64, 8, 8, 128, 151936, tied=True)
NOTES = [f"Note {number}".ljust(90, ".") for number in range(10)]
DECODED = 16


def fetch_as_vllm(client: memshift.Client, staged: memshift.StagedKv) -> None:
    ring = Ring()
    fields = staged_fields(staged) | {"shared_ring": ring.offer(), "takes_cuda_ipc": True}
    call = Call("CorrectorService/Prefill", fields, nothing)
    for message in call.start(client._line(client._corrector), 600):
        if message.HasField("block"):
            ring.count_block()
    ring.close()


def count_all(client: memshift.Client, counts: Path) -> dict[str, object]:
    def count(work: Callable[[], object]) -> numpy.typing.NDArray[numpy.int64]:
        before = numpy.fromfile(counts, "int64")
        work()
        return numpy.fromfile(counts, "int64") - before

    def answer(text: str, tokens: int) -> object:
        messages = [{"role": "user", "content": text}]
        return client.chat(messages, max_tokens=tokens, seed=1, memshift={"mode": "full"})

    client.warm(NOTES[1:], user="ana")
    parts = [*map(memshift.memory_part, NOTES), memshift.text_part("?")]
    prompt = memshift.Prompt([{"role": "user", "content": parts}], user="ana", method="cover")
    staged = []
    found = {
        "encode and store a note": count(lambda: client.warm(NOTES[:1], user="ana")),
        "repair 10 notes": count(lambda: staged.append(client.stage(prompt))),
        "hand them to vLLM": count(lambda: fetch_as_vllm(client, staged[0])),
    }
    # Prefills of two lengths cost nearly the same, and neither is the other's graph.
    longer = count(lambda: answer("ab", DECODED + 1)) - count(lambda: answer("a", 1))
    found[f"decode the first {DECODED} tokens"] = longer
    names = ["host_bytes", "waits", "launches"]
    return {work: dict(zip(names, own.tolist(), strict=True)) for work, own in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=engines.ROOT / "build")
    build = parser.parse_args().build
    with tempfile.TemporaryDirectory() as scratch:
        folder, port, grpc = Path(scratch), free_port(), f"127.0.0.1:{free_port()}"
        command = [build / "bin/memshift", "serve", "--http", f"127.0.0.1:{port}", "--grpc", grpc]
        command += ["--model", shapes.write_model(SHAPE, folder / "model"), "--random-weights"]
        command += ["--data", folder / "data", "--max-context", 1024, "--kv-pool", "160MiB"]
        command += ["--device", "cuda", "--cuda-module", build / "tests/libcuda_simulator.so"]
        env = {"SIMULATOR_COUNTS": str(folder / "counts"), "MEMSHIFT_AUDIT_RATE": "0"}
        with (
            run_server(command, port, "/healthz", env) as server,
            memshift.Client(grpc, worker=server.url) as client,
        ):
            print(json.dumps(count_all(client, folder / "counts"), indent=2))


if __name__ == "__main__":
    main()
