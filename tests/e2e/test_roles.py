"""The roles as processes of their own: starting, stopping, and losing each other."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from servers.process import free_port
from support.clients import (
    Reflected,
    answer,
    chat,
    events,
    eventually,
    http,
    metric,
    note,
    post_chat,
)
from support.processes import MODEL, error_line, run

STORY = "Write a very long story about a lighthouse."
FREE_PORTS = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]


@pytest.fixture
def model_copy(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for name in ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]:
        shutil.copy(hf_hub_download(MODEL, name), folder / name)
    return folder


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_three_processes_give_the_tokens_of_one(tier, serve, api, user, notes):
    store = tier.start("store")
    corrector = tier.start("corrector", "--store", store.grpc)
    workers = {kind: tier.worker(corrector, "--transfer", kind) for kind in ["auto", "inline"]}
    for memory, warmer in [(api, api), (Reflected(store), Reflected(corrector))]:
        for index, text in enumerate(notes):
            memory.put(user, str(index), text, skip_encoding=True)
        warmer.warm(user, *notes)

    for mode in ["full", "repair", "exact"]:
        parts = [user, *(note(id=name) for name in "2031"), "Tell me all about Ana."]
        fields = {"user": user, "max_tokens": 32, "memshift": {"mode": mode}}
        expected = chat(serve, *parts, **fields)
        assert (expected["memshift"]["chunk_hits"] == 4) == (mode == "repair")
        for worker in workers.values():
            assert answer(chat(worker, *parts, **fields)) == answer(expected)
    for kind, worker in workers.items():
        maps = Path(f"/proc/{worker.process.pid}/maps").read_text()
        assert ("/dev/shm/memshift-" in maps) == (kind == "auto")


def test_chunks_outlive_a_restart_and_a_flipped_byte_costs_only_time(tier, user, notes):
    server = tier.start("serve")
    Reflected(server).warm(user, notes[0])
    parts = [note(notes[0]), "Where does Ana live?"]
    assert server.stop() == 0
    server = tier.start("serve")
    assert chat(server, *parts, user=user)["memshift"]["chunk_hits"] == 1
    assert metric(server, 'corrector_chunk_lookups_total{result="stored"}') == 1
    assert server.stop() == 0

    (blob,) = tier.data.glob("chunks/*.blob")
    damaged = bytearray(blob.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    blob.write_bytes(damaged)
    server = tier.start("serve")
    reply = chat(server, *parts, user=user)
    assert reply["memshift"]["fallback"]["reason"] == "chunk_damaged"
    assert answer(reply) == answer(chat(server, *parts, user=user, memshift={"mode": "full"}))
    eventually(lambda: metric(server, 'corrector_chunk_builds_total{result="ok"}') == 1)


def test_another_model_of_one_name_shares_no_chunk_and_no_worker(tier, model_copy, user, notes):
    store = tier.start("store")
    first = tier.start("corrector", "--store", store.grpc, model=model_copy)
    change_config(model_copy, rope_theta=50000)
    second = tier.start("corrector", "--store", store.grpc, model=model_copy)
    assert [Reflected(each).warm(user, notes[0]).encoded for each in (first, second)] == [1, 1]
    response = post_chat(tier.worker(first, model=model_copy), "Hello")
    assert "another model" in response.json()["error"]["message"]


def test_requests_that_carry_their_text_outlast_the_store(tier, user, notes):
    address = f"127.0.0.1:{free_port()}"
    corrector = tier.start("corrector", "--store", address)
    worker = tier.worker(corrector)

    def fallback(index):
        parts = [note(notes[index]), "Who is this about?"]
        reply = chat(worker, *parts, user=user)
        assert answer(reply) == answer(chat(worker, *parts, memshift={"mode": "full"}))
        return reply["memshift"]["fallback"]["reason"]

    assert fallback(0) == "store_unavailable"
    assert post_chat(worker, note(id="home"), user=user).status_code == 503
    store = tier.start("store", grpc=address)
    eventually(lambda: metric(corrector, "corrector_store_lease") == 1)
    assert fallback(1) == "chunk_missing"
    store.process.send_signal(signal.SIGSTOP)
    try:
        assert fallback(2) == "store_unavailable"
    finally:
        store.process.send_signal(signal.SIGCONT)


def test_a_worker_uses_none_of_a_cut_stream_and_recovers(tier):
    store = tier.start("store")
    corrector = tier.start("corrector", "--store", store.grpc, grpc=f"127.0.0.1:{free_port()}")
    worker = tier.worker(corrector)
    expected = answer(chat(worker, STORY))
    with ThreadPoolExecutor() as pool:
        response = pool.submit(post_chat, worker, "word " * 6000)
        eventually(lambda: metric(worker, "worker_kv_bytes") > 0)
        corrector.kill()
        assert response.result().status_code == 503
    assert metric(worker, "worker_kv_bytes") == 0
    assert http(worker, "GET", "/healthz").status_code == 503
    assert http(worker, "GET", "/livez").status_code == 200
    tier.start("corrector", "--store", store.grpc, grpc=corrector.grpc)
    eventually(lambda: http(worker, "GET", "/healthz").ok)
    assert answer(chat(worker, STORY)) == expected


@pytest.mark.parametrize(("grace", "ending"), [("300", "[DONE]"), ("0", "the worker is stopping")])
def test_sigterm_lets_an_answer_finish_within_its_grace(tier, grace, ending):
    server = tier.start("serve", "--drain-timeout", grace)
    stream = events(post_chat(server, STORY, max_tokens=100, stream=True))
    next(stream)
    server.process.send_signal(signal.SIGTERM)
    assert ending in str(list(stream)[-1])
    assert server.process.wait(60) == 0


def test_a_small_pool_and_a_timeout_end_only_their_own_request(tier):
    server = tier.start("serve", "--kv-pool", "4MiB")
    assert "--kv-pool" in post_chat(server, "word " * 300).json()["error"]["message"]
    reply = chat(server, "word " * 140, STORY, max_tokens=1000)
    assert reply["usage"]["total_tokens"] <= (4 << 20) // 23040 + 1
    hasty = tier.worker(server, "--request-timeout", "0.01")
    assert post_chat(hasty, STORY, max_tokens=1000).status_code == 504
    assert post_chat(server, STORY).ok


def test_a_port_or_folder_in_use_is_one_error_and_harms_nothing(tier):
    store = tier.start("store")
    Reflected(store).put("ana", "home", "Porto")
    other = tier.data.with_name("other")
    for data, grpc, web, message in [
        (tier.data, "127.0.0.1:0", "127.0.0.1:0", "in use"),
        (other, store.grpc, "127.0.0.1:0", store.grpc),
        (other, "127.0.0.1:0", store.http, store.http),
    ]:
        result = run("serve", "--model", MODEL, "--data", data, "--grpc", grpc, "--http", web)
        assert message in error_line(result)
    assert run("memory", "get", "--server", store.grpc, "--user", "ana", "home").stdout == "Porto\n"


def test_a_bad_model_is_one_error_that_names_the_cause(tmp_path, model_copy):
    def error(model):
        return error_line(run("serve", "--model", model, "--data", tmp_path / "data", *FREE_PORTS))

    assert "absent" in error(tmp_path / "absent")
    with (model_copy / "model.safetensors").open("r+b") as weights:
        weights.truncate(100 << 20)
    assert "model.safetensors" in error(model_copy)
    change_config(model_copy, model_type="gpt2")
    assert "gpt2" in error(model_copy)


def test_the_demo_answers_from_repaired_notes():
    result = run("demo", "--model", MODEL, "--json", timeout=600)
    assert result.returncode == 0, result.stderr
    questions = json.loads(result.stdout)["questions"]
    assert len({tuple(question["notes"]) for question in questions}) == len(questions) > 1
    for question in questions:
        assert question["repair"]["memshift"]["chunk_hits"] > 10
        assert question["full"]["memshift"]["repaired_tokens"] == 0
        assert question["repair"]["answer"]


def test_bench_reports_each_stages_share():
    flags = ["--model", MODEL, "--tokens", "100", "--notes", "3", "--rounds", "1"]
    result = json.loads(run("bench", *flags, "--json", timeout=600).stdout)
    (reuse,) = result["reuse"]
    assert reuse["repair"]["computed_tokens"] < reuse["exact"]["computed_tokens"] / 4
    assert sum(reuse["repair"]["stage_shares"].values()) == pytest.approx(1)
    assert "3 notes, next turn, repair" in run("bench", *flags, timeout=600).stdout
