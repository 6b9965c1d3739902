"""Stores that share their records in PostgreSQL."""

import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import memshift
import pytest
from support.chunks import files_with, read_chunk, write_chunk
from support.clients import Reflected, eventually, http
from support.memory_commands import memory, report, texts
from support.postgres import Postgres
from support.processes import binary, error_line, run

GONE = "zelda@example.com"
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def shared(tier, postgres, tmp_path):
    tier.records = postgres.new_database()
    return lambda name: tier.start("store", data=tmp_path / name)


def refusal(data, *flags):
    ports = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    return error_line(run("store", "--data", data, *ports, *flags))


def test_the_stores_own_suite_passes(postgres):
    suite = binary().parents[1] / "tests/services_memory_store_test"
    env = os.environ | {"MEMSHIFT_TEST_POSTGRES": (url := postgres.new_database())}
    # Less those of the chunks' own files, and one of the log that a lone store keeps in memory.
    chosen = "MemoryService*:Watch*:ChunkService*-*Slack*:*Compaction*:*ResumesFromACursor*"
    subprocess.run([suite, f"--gtest_filter={chosen}"], env=env, check=True)
    assert (
        int(postgres.sql("SELECT count(*) FROM pg_tables WHERE tablename = 'memshift_rows'", url))
        > 20
    )


def test_stores_that_start_together_agree_on_request_ids_and_etags(shared):
    with ThreadPoolExecutor(3) as pool:
        stores = list(pool.map(shared, "abc"))

    def put(store):
        note = {"owner": {"user": "ana"}, "text": "0"}
        return (
            Reflected(store)
            .call("MemoryService", "PutMemory", memory=note, request_id="once")
            .memory.id
        )

    def add_ten(store):
        with memshift.Client(store.grpc) as client:
            for _ in range(10):
                eventually(lambda: add_one(client))

    def add_one(client):
        note = client.get(id, user="ana")
        try:
            return client.put(str(int(note.text) + 1), user="ana", id=id, if_etag=note.etag)
        except memshift.ConflictError:
            return None

    with ThreadPoolExecutor(12) as pool:
        (id,) = set(pool.map(put, stores * 4))
        list(pool.map(add_ten, stores * 2))
    assert [texts(store) for store in stores] == [{id: "60"}] * 3


def test_an_edit_at_one_store_drops_the_chunk_at_another(shared):
    first, second = map(Reflected, map(shared, "ab"))
    first.put("ana", "a", "tea")
    write_chunk(second, "ana", note={"owner": {"user": "ana"}, "id": "a"})
    assert next(read_chunk(second, "ana")).HasField("part")
    first.put("ana", "a", "coffee")
    eventually(lambda: next(read_chunk(second, "ana")).HasField("fault"))


def test_a_watch_goes_on_at_another_store_without_a_reset(shared):
    def watch(api, **fields):
        return api.call("ChunkService", "Watch", timeout=60, **fields)

    first, second = map(Reflected, map(shared, "ab"))
    stream = watch(first)
    cursor = next(stream).cursor
    stream.cancel()
    for api, id in (first, "a"), (second, "b"), (first, "c"):
        api.put("ana", id, "tea")
    stream = watch(second, cursor=cursor)
    changes = (message.event.id for message in stream if not message.HasField("heartbeat"))
    assert [next(changes) for _ in range(3)] == ["a", "b", "c"]
    stream.cancel()


def test_an_erasure_reaches_stores_that_were_dead_or_paused_before_they_serve(
    shared, postgres, tier, tmp_path
):
    first, second, dead, paused = stores = [shared(name) for name in "abcd"]
    for api in map(Reflected, stores):
        api.put(GONE, "diary", "marzipan")
        write_chunk(api, GONE)
        write_chunk(api, "bo")
    eventually(lambda: all(files_with(tmp_path / name, GONE) for name in "abcd"))
    assert postgres.holds(GONE, tier.records)
    waker = Reflected(paused)
    waker.method("ChunkService", "ReadChunks")
    dead.kill()
    paused.process.send_signal(signal.SIGSTOP)
    try:
        receipt = report(first, "erase", "--force", user=GONE)
        at_once = read_chunk(waker, GONE)
    finally:
        paused.process.send_signal(signal.SIGCONT)
    assert files_with(tmp_path / "a", GONE) == files_with(tmp_path / "b", GONE) == []
    assert not any(postgres.holds(trace, tier.records) for trace in (GONE, "diary", "marzipan"))
    named = [
        (tmp_path / name / "id").read_text().strip() in receipt["unreached"][-1] for name in "abcd"
    ]
    assert named == [False, False, True, True]
    try:
        assert next(at_once).HasField("fault")
    except grpc.RpcError as error:
        assert error.code() == grpc.StatusCode.UNAVAILABLE
    eventually(lambda: http(paused, "GET", "/healthz").ok)
    for store in second, paused, shared("c"):
        assert next(read_chunk(Reflected(store), GONE)).HasField("fault")
        assert next(read_chunk(Reflected(store), "bo")).HasField("part")
    assert files_with(tmp_path / "c", GONE) == files_with(tmp_path / "d", GONE) == []


def test_a_folder_moves_across_whole_and_a_backup_brings_it_back(tier, postgres, tmp_path):
    shutil.copytree(FIXTURES / "data-1/folder", tier.data)
    shutil.copytree(FIXTURES / "data-1/folder", other := tmp_path / "other")
    store = tier.start("store")
    write_chunk(Reflected(store), "ana", note={"owner": {"user": "ana"}, "id": "home"})
    store.stop()
    url = postgres.new_database()
    assert "memshift migrate" in refusal(tier.data, "--records", url)
    assert run("migrate", "--data", tier.data, "--records", url).stdout == "moved 3 notes\n"
    assert files_with(tier.data, "Porto") == []
    assert "are in PostgreSQL" in refusal(tier.data)
    assert "another database" in refusal(tier.data, "--records", postgres.new_database())

    def check(store):
        exported = (
            memory(store, "export").stdout + memory(store, "export", "--space", "team").stdout
        )
        assert exported == (FIXTURES / "data-1/export.jsonl").read_text()
        assert [hit["id"] for hit in report(store, "search", "moving")["hits"]] == ["home"]

    tier.records = url
    check(store := tier.start("store"))
    assert next(read_chunk(Reflected(store), "ana")).HasField("part")
    assert run("backup", tmp_path / "backup", "--server", store.grpc).returncode == 0
    memory(store, "put", "tea")
    assert "other records" in error_line(run("migrate", "--data", other, "--records", url))
    assert run("doctor", "--data", other).stdout == "verified 3 notes\n"
    tier.records = ""
    check(tier.start("store", data=tmp_path / "backup"))


def test_a_database_that_goes_back_in_time_has_its_erasures_repeated(shared, postgres, tier):
    store = shared("a")
    memory(store, "put", "marzipan", user=GONE)
    postgres.sql("CREATE TABLE earlier AS TABLE memshift_rows", tier.records)
    memory(store, "erase", "--force", user=GONE)
    store.stop()
    postgres.sql("TRUNCATE memshift_rows; INSERT INTO memshift_rows TABLE earlier", tier.records)
    assert texts(shared("a"), GONE) == {}


def test_a_newer_database_or_a_wrong_url_gets_one_line_without_the_password(shared, postgres, tier):
    shared("a").stop()
    postgres.sql("INSERT INTO memshift_migrations VALUES (2)", tier.records)
    assert "upgrade memshift" in refusal(tier.data, "--records", tier.records)
    assert "does not exist" in refusal(tier.data, "--records", postgres.url("none"))
    assert "hunter2" not in refusal(tier.data, "--records", "postgress://ana:hunter2@127.0.0.1/a")


def test_a_store_is_unready_without_its_database_and_comes_back_with_it(tier):
    with Postgres() as own:
        tier.records = own.url()
        store = tier.start("store")
        memory(store, "put", "--id", "a", "tea")
        own.crash()
        assert "PostgreSQL" in error_line(memory(store, "get", "a"))
        eventually(lambda: http(store, "GET", "/healthz").status_code == 503)
        own.start()
        eventually(lambda: http(store, "GET", "/healthz").ok)
        assert texts(store) == {"a": "tea"}
