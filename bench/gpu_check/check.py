#!/usr/bin/env python3
"""Checks and times memshift on this machine's GPUs, and writes one JSON report as it goes.

It needs no network, and goes on past failures. The exit code is 1 if a step failed or a figure
missed its target. What this machine cannot show is listed as "not run".
"""

import argparse
import importlib.util
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from against_vllm import race
from programs import Command, Programs, Skipped, cuda_library_folders, toolkits
from shapes import FULL_SIZE, SMALL, Shape, write_model

from services import time_services

ROOT = Path(__file__).resolve().parent
MOST_KL = 0.002
SECONDS = 570
STEPS = ["tests", "vllm", "speed", "services", "transformers", "sanitizer"]
# By tokens and batch.
REPAIR_TARGETS = {(2048, 1): 3, (4096, 1): 4.5, (16384, 1): 5, (4096, 16): 6}


class Check:
    def __init__(self, flags: argparse.Namespace, scratch: Path) -> None:
        self.device: str = flags.device
        self.ranks: int = flags.tensor_parallel
        self.out: Path = flags.out
        self.steps: list[str] = flags.steps
        self.scratch = scratch
        self.programs = Programs(ROOT, SECONDS)
        self.report: dict[str, Any] = {
            "device": self.device,
            "cuda_libraries": list(map(str, cuda_library_folders())),
            "steps": {},
            "figures": [],
        }

    def step(self, name: str, work: Callable[[], Any]) -> Any:
        """Returns the work's result, or None."""
        start = time.monotonic()
        entry: dict[str, Any]
        try:
            entry = {"status": "passed", "result": work()}
        except Skipped as reason:
            entry = {"status": "not run", "reason": str(reason)}
        except Exception as error:
            entry = {"status": "failed", "error": f"{type(error).__name__}: {error}"}
        self.report["steps"][name] = entry | {"seconds": round(time.monotonic() - start, 1)}
        print(f"{entry['status']:8}{name}", entry.get("reason", entry.get("error", "")), flush=True)
        self.save()
        return entry.get("result")

    def save(self) -> None:
        self.out.write_text(json.dumps(self.report, indent=1) + "\n")

    def figure(self, shape: Shape, name: str, value: float, least: float | None = None) -> None:
        row: dict[str, Any] = {"shape": shape.name, "figure": name, "value": round(value, 3)}
        # The targets are for full-size shapes on a GPU.
        if least and self.device == "cuda" and shape in FULL_SIZE:
            row |= {"target": least, "met": value >= least}
        self.report["figures"].append(row)
        target = f" (target {least})" if "target" in row else ""
        print(
            f"{'' if row.get('met', True) else 'missed':8}{name}: {value:.2f}{target}", flush=True
        )
        self.save()

    def tests(self, program: str, pattern: str = "*", wrapper: tuple[str, ...] = ()) -> Any:
        results = self.scratch / "tests.json"
        results.unlink(missing_ok=True)
        flags = [f"--gtest_filter=On/{pattern}/{self.device}", f"--gtest_output=json:{results}"]
        seconds = 60 if self.device == "cuda" else 180
        process = self.programs.run(
            [*wrapper, ROOT / "tests" / program, "--gtest_brief=1", *flags], seconds
        )
        said = process.stdout + process.stderr
        if wrapper and "Device not supported" in said:
            raise Skipped("compute-sanitizer does not support this machine")
        if process.returncode != 0:
            raise RuntimeError(f"exit code {process.returncode}: {said[:3000]} ... {said[-1000:]}")
        cases = [
            c for suite in json.loads(results.read_text())["testsuites"] for c in suite["testsuite"]
        ]
        skipped = [case["name"] for case in cases if case["result"] == "SKIPPED"]
        if len(skipped) == len(cases):
            raise RuntimeError(f"no test could run on {self.device}")
        return {"passed": len(cases) - len(skipped), "skipped": skipped}

    def sanitize(self, tool: str, program: str, pattern: str) -> Any:
        if self.device != "cuda":
            raise Skipped("it checks GPU code")
        places = ["compute-sanitizer", *(kit / "bin/compute-sanitizer" for kit in toolkits())]
        found = next(filter(None, map(shutil.which, map(str, places))), None)
        if not found:
            raise Skipped("compute-sanitizer is not installed")
        # Some tests provoke an error from the API, as when they ask for too much memory.
        options = ("--tool", tool, "--error-exitcode", "9", "--report-api-errors", "no")
        return self.tests(program, pattern, (found, *options))

    def model_flags(self, model: Path) -> list[str]:
        flags = ["--model", str(model), "--random-weights", "--device", self.device]
        return [*flags, "--tensor-parallel", str(self.ranks)]

    def forward_pass(self, shape: Shape, model: Path) -> Any:
        flags = ["--tokens", ",".join(map(str, shape.tokens)), "--batch", str(shape.batch)]
        flags += ["--batch-tokens", str(shape.usual_tokens), "--rounds", "3"]
        # The CPU's side of the comparison is slow, so one shape has it.
        flags += [] if shape.against_cpu else ["--steps", "prefill,load,decode"]
        command: Command = [ROOT / "bin/device_bench", "run", *flags, *self.model_flags(model)]
        rows = []
        for line in self.programs.lines(command, 180):
            rows.append(json.loads(line))
            self.record(shape, rows[-1])
        return rows

    def record(self, shape: Shape, row: dict[str, Any]) -> None:
        if row["step"] == "prefill":
            size = row["tokens"], row["batch"]
            name = "repair against full prefill, {} tokens, batch {}".format(*size)
            self.figure(shape, name, row["speedup"], REPAIR_TARGETS.get(size))
        elif row["step"] == "load":
            self.figure(shape, "load kernel against a copy", row["share_of_copy"], 0.7)
        elif row["step"] == "decode":
            name = "ms a decode step, batch {streams}, longest {longest} tokens".format(**row)
            self.figure(shape, name, row["step_ms"])
        else:
            self.step(f"{shape.name}: logits against the CPU", lambda: check_kl(row["kl_from_cpu"]))

    def transformers(self, shape: Shape, model: Path) -> float:
        if not all(map(importlib.util.find_spec, ["torch", "transformers"])):
            raise Skipped("this Python lacks torch or transformers")
        script = ROOT / "transformers_prefill.py"
        command = [sys.executable, str(script), str(model), self.device, str(shape.usual_tokens)]
        return float(self.programs.output(command, 90, ours=False).split()[-1])

    def services(self, shape: Shape, model: Path) -> Any:
        flags = self.model_flags(model) + (["--kv-pool", "16MiB"] if shape == SMALL else [])
        data = self.scratch / f"data-{shape.name}"
        return time_services(self.programs, flags, shape.usual_tokens, data)

    def vllm(self, shape: Shape, model: Path) -> Any:
        record = partial(self.figure, shape)
        return race(self.programs, shape, model, self.device, self.ranks, record)

    def sharing(self, raced: dict[str, Any] | None) -> None:
        if self.device != "cuda" or not raced:
            raise Skipped("it takes vLLM on a GPU")
        if raced["borrowed_percent"] < 85 or raced["kv_went_through_the_host"]:
            raise RuntimeError(f"vLLM did not open the corrector's memory: {raced}")

    def sum_over_gpus(self) -> Any:
        result = self.tests("kernels_test", "Backends.*Sum")
        if result["skipped"]:
            raise Skipped("it takes more than one GPU")
        return result

    def hand_over(self, served: dict[str, Any]) -> None:
        if self.device != "cuda":
            raise Skipped("it takes a GPU")
        if (way := served["auto"]["transfer"]) != "cuda_ipc":
            raise RuntimeError(f"the KV came by {way}")

    def measure(self, shape: Shape) -> None:
        model = write_model(shape, self.scratch / shape.name)

        def step(kind: str, work: Callable[[Shape, Path], Any]) -> Any:
            if kind not in self.steps:
                return None
            return self.step(f"{shape.name}: {kind}", partial(work, shape, model))

        if "vllm" in self.steps and shape in (FULL_SIZE[0], SMALL):
            raced = step("vllm", self.vllm)
            self.step(f"{shape.name}: vLLM's weights and KV by IPC", partial(self.sharing, raced))
        own = step("speed", self.forward_pass)
        served = step("services", self.services)
        theirs = step("transformers", self.transformers)
        if served:
            self.step(f"{shape.name}: CUDA IPC", partial(self.hand_over, served))
        if not own:
            return
        full_ms = own[1]["full_ms"]
        if theirs:
            self.figure(shape, "full prefill against transformers", theirs / full_ms, 1.1)
        for transfer, row in (served or {}).items():
            name = f"a worker's TTFT by {row['transfer']} against a full prefill with no hand-over"
            self.figure(shape, name, full_ms / row["ttft_ms"], 3 if transfer == "auto" else None)

    def run(self, shapes: list[Shape]) -> None:
        if "tests" in self.steps:
            self.step("kernels", partial(self.tests, "kernels_test"))
            self.step("NCCL", self.sum_over_gpus)
            self.step("forward pass", partial(self.tests, "core_model_test"))
            self.step("reuse", partial(self.tests, "core_reuse_test"))
            self.step("sessions", partial(self.tests, "core_session_test"))
        for shape in shapes:
            self.measure(shape)
        if "sanitizer" in self.steps:
            self.step("memcheck", partial(self.sanitize, "memcheck", "kernels_test", "*"))
            shared = f"RowOps.*Norm*/{self.device}:On/FitOps.*"  # These use shared memory.
            self.step("racecheck", partial(self.sanitize, "racecheck", "kernels_test", shared))

    def passed(self) -> bool:
        failed = any(step["status"] == "failed" for step in self.report["steps"].values())
        return not failed and all(row.get("met", True) for row in self.report["figures"])


def check_kl(divergence: float | None) -> float:
    if divergence is None or divergence > MOST_KL:
        raise RuntimeError(f"KL is {divergence}, and at most {MOST_KL} is allowed")
    return divergence


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true", help="a tiny shape; the default on a CPU")
    parser.add_argument("--shape", choices=[shape.name for shape in FULL_SIZE], help="only this")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--tensor-parallel", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        check = Check(flags, Path(scratch))
        shapes = [shape for shape in FULL_SIZE if flags.shape in (None, shape.name)]
        check.run([SMALL] if flags.small or flags.device == "cpu" else shapes)
    print(f"The report is in {flags.out}")
    return int(not check.passed())


if __name__ == "__main__":
    sys.exit(main())
