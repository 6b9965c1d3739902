"""Erasure, backup and restore, down to the bytes in the files."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from pathlib import Path

import grpc
import memshift
import pytest
from memshift import NewMemory, Prompt
from support import agent
from support.chunks import files_with, write_chunk
from support.clients import Reflected, chat, events, eventually, metric, note, post_chat
from support.memory_commands import memory, report, texts
from support.processes import Server, error_line, run

GONE, SECRET = "zelda@example.com", "marzipan"
PLAIN = ("--compression", "none")


def test_no_file_keeps_a_word_a_name_or_a_chunk_and_lookalikes_are_untouched(tier):
    store = tier.start("store", *PLAIN)
    client, others = memshift.Client(store.grpc), [GONE[:-1], GONE[:-1] + "n"]
    late = datetime(2999, 1, 1, tzinfo=timezone.utc)
    for first, end in (0, 1000), (1000, 1001):
        client.put_many(
            NewMemory(f"{SECRET} {i}", user=GONE, id=f"diary{i}", expire_time=late)
            for i in range(first, end)
        )
    client.put(f"old {SECRET}", user=GONE, id="deleted")
    client.delete("deleted", user=GONE)
    for user in others:
        client.put("tea", user=user, id="a")
    write_chunk(Reflected(store), GONE)
    store.stop()  # So that they are in tables, and some more in the log.
    store = tier.start("store", *PLAIN)
    client = memshift.Client(store.grpc)
    client.put(f"edited {SECRET}", user=GONE, id="diary0")
    traces = [SECRET, GONE, "diary", "kvkvkvkv"]
    assert all(files_with(tier.data, trace) for trace in traces)

    assert "nothing was erased" in memory(store, "erase", user=GONE, stdin="n\n").stderr
    receipt = report(store, "erase", user=GONE, stdin="y\n")
    assert (receipt["notes"], len(receipt["unreached"])) == ("1001", 2)
    assert [files_with(tier.data, trace) for trace in traces] == [[]] * len(traces)
    assert (client.usage(user=GONE).notes, client.usage().notes) == (0, 2)
    assert client.search(SECRET, user=GONE) == []
    client.put("a new life", user=GONE, id="new")
    store.kill()
    assert SECRET not in store.log()
    store = tier.start("store")
    assert [texts(store, user) for user in (GONE, *others)] == [
        {"new": "a new life"},
        *[{"a": "tea"}] * 2,
    ]


def test_every_cache_and_request_of_the_user_goes_before_the_receipt(tier, notes):
    store = tier.start("store", *PLAIN)
    corrector = tier.start("corrector", "--store", store.grpc, "--recall-cache", "0")
    worker = tier.worker(corrector)
    client = memshift.Client(store.grpc, corrector=corrector.grpc)
    client.warm(notes, user="bo")
    kept = {
        place: metric(corrector, f'corrector_kv_bytes{{place="{place}"}}')
        for place in ("chunk_cache", "exact_cache", "pool")
    }
    chunks = metric(store, "store_chunks")

    stored = client.put(notes[0], user=GONE)
    client.warm([stored, *notes[1:]], user=GONE)
    chat(worker, *map(note, notes), "Hello", user=GONE, memshift={"recompute": 0.1})
    agent.turn(worker, GONE, agent.transcript(4)[:-1], session="s", kv_budget=100)
    client.stage(Prompt(agent.transcript(1)[:2], user=GONE))
    eventually(lambda: metric(store, "store_page_bytes") > 0)
    endless = post_chat(
        worker, "Count.", user=GONE, stream=True, logit_bias={"260": 100}, max_tokens=4000
    )
    stream = events(endless)
    next(stream)
    client.put_many(NewMemory(f"{SECRET} {i} {notes[1]}", user=GONE) for i in range(1000))
    eventually(lambda: metric(corrector, "corrector_encode_queue") > 0)

    receipt = client.erase(user=GONE)
    assert (receipt.notes, receipt.confirmed_processes, receipt.lapsed_processes) == (1001, 2, 0)
    assert {
        place: metric(corrector, f'corrector_kv_bytes{{place="{place}"}}') for place in kept
    } == kept
    assert metric(corrector, "corrector_sessions") == metric(worker, "worker_kv_bytes") == 0
    assert list(stream)[-1]["error"]["code"] == "aborted"
    eventually(lambda: metric(corrector, "corrector_encode_queue") == 0)
    assert (metric(store, "store_chunks"), metric(store, "store_page_bytes")) == (chunks, 0)
    assert files_with(tier.data, SECRET) == files_with(tier.data, GONE) == []
    assert not client.plan(Prompt([{"role": "user", "content": notes[0]}], user=GONE)).memories
    reply = chat(worker, *map(note, notes), user="bo", memshift={"recompute": 0.1})
    assert reply["memshift"]["chunk_hits"] == len(notes)


def test_a_paused_corrector_is_named_and_catches_up(tier, notes):
    store = tier.start("store")
    corrector = tier.start("corrector", "--store", store.grpc)
    api, client = Reflected(store), memshift.Client(store.grpc, corrector=corrector.grpc)
    client.warm(notes, user=GONE)
    watch, request = api.method("ChunkService", "Watch")
    stream = watch(request())
    before = next(stream).cursor
    stream.cancel()
    corrector.process.send_signal(signal.SIGSTOP)
    try:
        receipt = client.erase(user=GONE)
    finally:
        corrector.process.send_signal(signal.SIGCONT)
    assert (receipt.confirmed_processes, receipt.lapsed_processes, len(receipt.unreached)) == (
        0,
        2,
        3,
    )
    eventually(lambda: metric(corrector, 'corrector_kv_bytes{place="chunk_cache"}') == 0)
    with pytest.raises(grpc.RpcError, match="has been erased"):
        write_chunk(api, GONE, cursor=before)
    write_chunk(api, "bo", cursor=before)


def test_a_backup_under_writes_restores_without_those_erased_since(tier, tmp_path):
    store, backup = tier.start("store", *PLAIN), tmp_path / "backup"
    client = memshift.Client(store.grpc)
    client.put("first", user="again")
    client.erase(user="again")
    kept = client.put("second", user="again")
    client.put(SECRET, user=GONE)
    with ThreadPoolExecutor(1) as pool:
        writes = pool.submit(
            lambda: [client.put("tea", user="bo", id=f"{i:03}") for i in range(300)]
        )
        eventually(lambda: client.usage(user="bo").notes > 0)
        assert run("backup", backup, "--server", store.grpc).stdout.startswith("backed up")
    assert "in the way" in error_line(run("backup", backup, "--server", store.grpc))
    client.erase(user=GONE)
    store.stop()
    assert files_with(backup, SECRET)

    fresh = tmp_path / "fresh"
    assert "--erasures" in error_line(run("restore", backup, "--data", fresh))
    assert "in the way" in error_line(run("restore", backup, "--data", tier.data))
    shutil.rmtree(tier.data / "notes")
    for data, flags in (tier.data, []), (fresh, ["--erasures", tier.data / "erasures"]):
        assert run("restore", backup, "--data", data, *flags).returncode == 0
        assert files_with(data, GONE) == files_with(data, SECRET) == []
        with Server("store", "--data", data) as store, memshift.Client(store.grpc) as client:
            assert (list(client.list(user=GONE)), list(client.list(user="again"))) == ([], [kept])
            restored = list(client.list(user="bo"))
            assert restored == writes.result()[: max(len(restored), 1)]


def test_a_folder_of_format_1_opens_whole_and_doctor_finds_damage(tier):
    fixture = Path(__file__).parents[1] / "fixtures/data-1"
    shutil.copytree(fixture / "folder", tier.data)
    assert run("doctor", "--data", tier.data).stdout == "verified 3 notes\n"
    store = tier.start("store")
    assert "in use" in error_line(run("doctor", "--data", tier.data))
    exported = memory(store, "export").stdout + memory(store, "export", "--space", "team").stdout
    assert exported == (fixture / "export.jsonl").read_text()
    assert [hit["id"] for hit in report(store, "search", "moving")["hits"]] == ["home"]
    assert report(store, "usage")["notes"] == 2
    store.stop()
    table = max((tier.data / "notes").glob("*.sst"), key=lambda path: path.stat().st_size)
    table.write_bytes(b"?" * 20 + table.read_bytes()[20:])
    assert "damaged" in error_line(run("doctor", "--data", tier.data))
    assert "not a whole data folder" in error_line(run("doctor", "--data", tier.data / "none"))
