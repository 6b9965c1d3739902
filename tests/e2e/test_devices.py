"""Tensor parallelism, the CUDA back end's services, and the GPU check's bundle."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import pytest
from support.clients import Reflected, answer, chat, eventually, http, kl, metric, note
from support.processes import MODEL, binary, error_line, run

ROOT = Path(__file__).parents[2]
SIMULATOR = binary().parents[1] / "tests/libcuda_simulator.so"
MODULE = binary().parents[1] / "lib/libmemshift_cuda.so"
needs_cuda_build = pytest.mark.skipif(not MODULE.exists(), reason="it is built only where nvcc is")


def simulated(*flags):
    device = ["--device", "cuda", "--cuda-module", SIMULATOR]
    return [*device, "--random-weights", "--kv-pool", "8MiB", "--warm-up=false", *flags]


def probes(server):
    return [http(server, "GET", path).status_code for path in ["/healthz", "/livez"]]


def test_three_ranks_use_one_ranks_chunks_and_feed_an_unsplit_worker(tier, serve, api, user, notes):
    api.warm(user, *notes)
    split = tier.start("corrector", "--store", serve.grpc, "--tensor-parallel", "3")
    parts = [{"text": user}, *({"text": text, "memory": {}} for text in notes)]
    prompt = {"user": user, "segments": {"parts": [*parts, {"text": "Ana's cat is called"}]}}
    ranks = Reflected(split)
    eventually(lambda: metric(split, "corrector_encode_queue") == 0)  # Its look at the hot notes.
    stored = 'corrector_chunk_lookups_total{result="stored"}'
    before = metric(split, stored)
    # A regression magnifies the rounding of its probes.
    for reuse, same in [
        ({"mode": "MODE_FULL"}, 0.002),
        ({"method": "shift"}, 0.002),
        ({"method": "cover"}, 0.005),
    ]:
        one, three = (client.prefill(prompt, reuse=reuse)[2] for client in (api, ranks))
        assert three.report.chunk_hits == one.report.chunk_hits
        assert kl(one.logits, three.logits) <= same
    assert metric(split, stored) - before == 4
    reply = chat(tier.worker(split), *map(note, notes), "What is the name of Ana's cat?", user=user)
    assert "Biscuit" in answer(reply)


def test_an_impossible_split_or_an_absent_module_is_one_error(tmp_path):
    flags = ["worker", "--model", MODEL, "--http", "127.0.0.1:0"]
    assert "3 KV heads" in error_line(run(*flags, "--device", "cpu", "--tensor-parallel", "2"))
    absent = tmp_path / "absent.so"
    assert "absent.so" in error_line(run(*flags, "--device", "cuda", "--cuda-module", absent))


@needs_cuda_build
def test_the_real_module_loads_and_auto_says_what_it_found(tier, tiny):
    server = tier.start("serve", "--cuda-module", MODULE, "--random-weights", model=tiny)
    assert "no usable GPU" in server.log() or "is on cuda" in server.log()
    assert answer(chat(server, "Hello"))


@needs_cuda_build
@pytest.mark.parametrize("ranks", ["1", "2"])
def test_every_way_of_handing_over_gives_one_answer(tier, tiny, notes, ranks):
    corrector = tier.start("serve", *simulated("--tensor-parallel", ranks), model=tiny)
    Reflected(corrector).warm("", *notes)
    workers = [
        (corrector, "same_pool"),
        (tier.worker(corrector, *simulated("--tensor-parallel", ranks), model=tiny), "cuda_ipc"),
    ]
    for flags, env, transfer in [
        ([], {"SIMULATOR_REFUSES_IPC": "1"}, "shared_memory"),
        (["--transfer", "shared-memory"], {}, "shared_memory"),
        (["--transfer", "inline"], {}, "inline"),
    ]:
        flags = simulated("--tensor-parallel", ranks, *flags)
        workers.append((tier.worker(corrector, *flags, model=tiny, env=env), transfer))
    answers = set()
    for mode in ["full", "repair"]:
        # A random model's greedy answer soon repeats one token, whatever its KV.
        fields = {"temperature": 1, "seed": 1, "memshift": {"mode": mode, "recompute": 0}}
        replies = [chat(worker, *map(note, notes), "?", **fields) for worker, _ in workers]
        assert [reply["memshift"]["transfer"] for reply in replies] == [way for _, way in workers]
        assert len({answer(reply) for reply in replies}) == 1
        answers.add(answer(replies[0]))
    assert len(answers) == 2


@needs_cuda_build
def test_a_chunk_that_leaves_the_gpu_comes_back_from_host_memory(tier, tiny, notes):
    server = tier.start("serve", *simulated("--chunk-cache", "150KiB"), model=tiny)
    api = Reflected(server)
    api.put("ana", "home", notes[0], skip_encoding=True)
    api.warm("ana", *notes)
    reuse = {"recompute": 0.1}
    assert chat(server, note(id="home"), "?", user="ana", memshift=reuse)["memshift"]["chunk_hits"]
    assert metric(server, 'corrector_chunk_lookups_total{result="host"}') == 1
    api.warm("ana", *notes[1:])  # It leaves again.
    held = metric(server, 'corrector_kv_bytes{place="host_cache"}')
    api.call("MemoryService", "DeleteMemory", owner={"user": "ana"}, id="home")
    eventually(lambda: metric(server, 'corrector_kv_bytes{place="host_cache"}') < held)


@needs_cuda_build
def test_after_the_warm_up_each_decode_step_is_one_launch_and_downloads_no_logits(
    tier, tiny, tmp_path
):
    flags = [flag for flag in simulated("--max-context", "256") if flag != "--warm-up=false"]
    counts = tmp_path / "counts"
    server = tier.start("serve", *flags, model=tiny, env={"SIMULATOR_COUNTS": str(counts)})

    def cost(tokens, question):
        before = numpy.fromfile(counts, "uint64")
        fields = {"max_tokens": tokens, "temperature": 1, "seed": 1, "memshift": {"mode": "full"}}
        assert chat(server, question, **fields)["usage"]["completion_tokens"] == tokens
        return numpy.fromfile(counts, "uint64") - before

    # A prefill of a new length is no graph.
    host_bytes, _, launches = cost(11, "Hi") - cost(1, "H")
    assert launches == 10
    assert host_bytes < 10 * 4096


@needs_cuda_build
def test_a_draw_on_the_gpu_does_not_depend_on_logprobs(tier, tiny):
    server = tier.start("serve", *simulated(), model=tiny)
    fields = {"temperature": 1, "top_p": 0.7, "max_tokens": 30, "memshift": {"mode": "full"}}
    first, same, other = (
        answer(chat(server, "Hi", seed=seed, logprobs=logprobs, **fields))
        for seed, logprobs in [(1, False), (1, True), (2, False)]
    )
    assert first == same != other


@needs_cuda_build
def test_weights_are_lent_only_to_an_engine_that_is_split_alike(tier, tiny):
    server = tier.start("serve", *simulated("--tensor-parallel", "2"), model=tiny)

    def lent(ranks):
        loan = Reflected(server).call("CorrectorService", "LendWeights", split={"ranks": ranks})
        return [(matrix.rows, matrix.columns) for matrix in next(loan).matrices]

    assert lent(1) == []
    assert lent(2) == [(256, 128), *[(256, 128), (128, 128), (256, 128), (128, 128)] * 3]


@needs_cuda_build
def test_a_gpu_fault_outside_a_pass_fails_both_probes(tier, tiny, tmp_path):
    fault = tmp_path / "fault"
    server = tier.start("serve", *simulated(), model=tiny, env={"SIMULATOR_FAULT": str(fault)})
    assert probes(server) == [200, 200]
    fault.touch()
    assert probes(server) == [503, 503]


@needs_cuda_build
def test_a_rank_that_hangs_fails_both_probes(tier, tiny, tmp_path):
    hang = tmp_path / "hang"
    flags = simulated("--tensor-parallel", "2", "--gpu-timeout", "0.5")
    server = tier.start("serve", *flags, model=tiny, env={"SIMULATOR_HANG": str(hang)})
    chat(server, "One")
    hang.touch()
    assert probes(server) == [200, 200]
    with ThreadPoolExecutor(1) as pool:
        stuck = pool.submit(chat, server, "Two")
        try:
            eventually(lambda: probes(server) == [503, 503])
            assert "in one pass" in http(server, "GET", "/livez").text
        finally:
            hang.unlink()
        stuck.result()
    assert probes(server) == [200, 200]


@pytest.mark.skipif("sanitize" in str(binary()), reason="the bundle is of the release build")
def test_the_bundle_passes_on_the_cpu_in_a_clean_environment(tmp_path):
    subprocess.run([ROOT / "scripts/bundle.sh", binary().parents[1], tmp_path], check=True)
    assert (tmp_path / "memshift-gpu-check.tar.gz").stat().st_size < 60 << 20

    def check(*flags):
        command = [sys.executable, tmp_path / "memshift-gpu-check/check.py", *flags]
        environment = {"CUDA_VISIBLE_DEVICES": ""}
        code = subprocess.run(command, cwd=tmp_path, env=environment, timeout=480).returncode
        report = json.loads((tmp_path / "gpu-check.json").read_text())
        return code, {name: step["status"] for name, step in report["steps"].items()}, report

    code, steps, report = check("--device", "cpu", "--tensor-parallel", "2")
    assert code == 0
    assert [name for name in steps if steps[name] != "passed"] == [
        "small: vllm",
        "small: vLLM's weights and KV by IPC",
        "small: CUDA IPC",
        "memcheck",
        "racecheck",
    ]
    assert len(report["figures"]) == 11

    # With no GPU every step fails or is skipped, and none stops the others.
    code, steps, _ = check("--small")
    assert code == 1
    assert "passed" not in steps.values()
    assert "racecheck" in steps
