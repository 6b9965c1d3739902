"""vLLM beside a corrector on a simulated GPU, whose memory its CPU back end reads directly."""

import json
import os
import re
import struct
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import requests
from safetensors.torch import load_file, save_file
from servers import engines
from support import simulated_ipc
from support.clients import Reflected, eventually
from support.predictions import about_ana, assert_same, diary, predict
from support.processes import Server, binary
from support.tiny_models import tiny_chat_model

SIMULATOR = binary().parents[1] / "tests/libcuda_simulator.so"
needs_simulator = pytest.mark.skipif(not SIMULATOR.exists(), reason="it is built only with nvcc")


@contextmanager
def start_pair(folder, refuses=False):
    """The corrector's head differs from vLLM's in one weight."""
    if refuses:
        (folder / "refusal").touch()
    model, other = (tiny_chat_model(folder / name, "qwen3") for name in "ab")
    weights = load_file(model / "model.safetensors")
    weights["lm_head.weight"][-1, -1] += 0.01
    save_file(weights, other / "model.safetensors", {"format": "pt"})
    device = ["--device", "cuda", "--cuda-module", SIMULATOR, "--warm-up=false"]
    flags = ["--model", other, "--data", folder / "data", "--host-cache", "0", *device]
    counts = folder / "counts"
    own = ["--enforce-eager", "--dtype", "bfloat16", "--max-model-len", 1024]
    own += ["--load-format", "memshift"]
    with (
        Server("serve", *flags, env={"SIMULATOR_COUNTS": str(counts)}) as server,
        engines.vllm(str(model), server.grpc, *own, **simulated_ipc.install(folder)) as engine,
    ):
        flags = ["--corrector", server.grpc, "--engine", "vllm", "--engine-url", engine.url]
        with Server("worker", *flags, "--pass-through=false", grpc=None) as worker:
            yield SimpleNamespace(
                server=server,
                engine=engine,
                worker=worker,
                weights=weights,
                host_bytes=lambda: struct.unpack_from("Q", counts.read_bytes())[0],
            )


def hand_over(pair, user, notes):
    """Gives the share of its KV's size that the corrector copied to or from the host."""
    notes = diary(user, notes)
    Reflected(pair.server).warm(user, *notes)
    messages, before = about_ana(notes), pair.host_bytes()
    ours, report = predict(pair.worker, messages, user, method="naive")
    logits = 4 * len(pair.weights["lm_head.weight"])
    share = (pair.host_bytes() - before - logits) / report["kv_bytes"]
    assert report["loaded_tokens"] == report["live_tokens"] - 1
    exact = predict(pair.server, messages, user, mode="full")[0]
    assert_same("by IPC", predict(pair.server, messages, user, method="naive")[0], ours, exact)
    return share


@needs_simulator
class TestOnePair:
    """In this order, since the last ends the pair."""

    @pytest.fixture(scope="class")
    @staticmethod
    def pair(tmp_path_factory):
        with start_pair(tmp_path_factory.mktemp("ipc")) as pair:
            yield pair

    def test_it_borrows_the_matrices_that_equal_its_own(self, pair):
        sizes = {name: weight.numel() for name, weight in pair.weights.items()}
        lent = sum(size for name, size in sizes.items() if name.endswith("proj.weight"))
        (percent,) = re.findall(r"([\d.]+)% of the weights are the corrector's", pair.engine.log())
        assert float(percent) == pytest.approx(100 * lent / sum(sizes.values()), abs=0.06)
        assert float(percent) > 0.5

    def test_no_kv_passes_through_the_host(self, pair, user, notes):
        assert hand_over(pair, user, notes) < 0.2

    def test_it_ends_with_the_corrector_that_holds_its_weights(self, pair):
        assert pair.server.stop(timeout=10) == 0
        eventually(lambda: "holds this engine's weights has ended" in pair.engine.log())

        def is_down():
            try:
                return not requests.get(pair.engine.url + "/health", timeout=10).ok
            except requests.ConnectionError:
                return True

        eventually(is_down)


@needs_simulator
def test_without_cuda_ipc_it_keeps_its_weights_and_takes_kv_through_the_host(tmp_path, user, notes):
    with start_pair(tmp_path, refuses=True) as pair:
        assert "held twice" in pair.engine.log()
        assert hand_over(pair, user, notes) > 1
        assert pair.engine.log().count("KV goes through the host") == 1


def test_the_gpu_checks_race_runs_on_the_cpu(tmp_path):
    subprocess.run([engines.ROOT / "scripts/bundle.sh", binary().parents[1], tmp_path], check=True)
    command = [engines.VLLM.with_name("python"), tmp_path / "memshift-gpu-check/check.py"]
    env = os.environ | {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    subprocess.run([*command, "--device=cpu", "--steps=vllm"], cwd=tmp_path, env=env, check=True)
    report = json.loads((tmp_path / "gpu-check.json").read_text())
    assert [step["status"] for step in report["steps"].values()] == ["passed", "not run"]
    assert [figure["value"] > 0 for figure in report["figures"]] == [True] * 3
