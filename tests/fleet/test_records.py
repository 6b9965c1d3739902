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
        int(postgres.sql("SELECT count(*) FROM pg_tables WHERE tablename = 'memshift_notes'", url))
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


def test_odd_bytes_times_and_receipts_read_the_same_after_a_move_to_postgresql(tier, postgres):
    odd = ["\0", "\0\0", "\1", "\1\1", "\1\2", "\2", "'\"\\u0000", "é東😀", "NULL", "{a,b}"]
    times = [(-62135596800, 1), (-1, 999_999_999), (0, 0), (253402300799, 999_999_999)]
    owner = {"user": "a\0\1b"}
    notes = [
        {"owner": owner, "id": id, "text": f"tea {id}" + " cup" * 250_000 * (index > 3)}
        | {"create_time": {"seconds": seconds, "nanos": nanos}, "metadata": '{"a":1.50}'}
        | {"expire_time": {"seconds": 4 * 10**9, "nanos": nanos}}
        for index, id in enumerate(odd)
        for seconds, nanos in [times[index % 4]]
    ]

    def everything(store):
        def call(name, **fields):
            return Reflected(store).call("MemoryService", name, **fields)

        seen = [call("BatchPutMemories", memories=notes, request_id="once")]
        token = ""
        while token := (
            page := call("ListMemories", owner=owner, page_token=token)
        ).next_page_token:
            seen.append(page)
        seen += [page, call("GetUsage", owner=owner), call("GetUsage"), call("GetEncodingContext")]
        seen.append(call("SearchMemories", owner=owner, query="tea null", limit=3))
        with memshift.Client(store.grpc) as client:
            return [
                *(reply.SerializeToString() for reply in seen),
                client.get_many(odd[::-1], user=owner["user"]),
            ]

    store = tier.start("store")
    Reflected(store).call("MemoryService", "SetEncodingContext", text="An\0invented note")
    embedded = everything(store)
    store.stop()
    tier.records = postgres.new_database()
    assert run("migrate", "--data", tier.data, "--records", tier.records).returncode == 0
    for moved, before in zip(everything(tier.start("store")), embedded, strict=True):
        assert moved == before


def test_an_operator_can_query_the_notes(shared, postgres, tier):
    memory(shared("a"), "put", "--id", "home", "--metadata", '{"city": "Porto"}', "Ana moved.")
    query = "SELECT owner, id, text FROM memshift_notes WHERE metadata::jsonb ->> 'city' = 'Porto'"
    assert postgres.sql(query, tier.records) == "ana|home|Ana moved."


def test_a_database_that_goes_back_in_time_has_its_erasures_repeated(shared, postgres, tier):
    store = shared("a")
    memory(store, "put", "marzipan", user=GONE)
    tables = ["memshift_notes", "memshift_usage", "memshift_erasures"]
    for table in tables:
        postgres.sql(f"CREATE TABLE earlier_{table} AS TABLE {table}", tier.records)
    memory(store, "erase", "--force", user=GONE)
    store.stop()
    for table in tables:
        postgres.sql(f"TRUNCATE {table}; INSERT INTO {table} TABLE earlier_{table}", tier.records)
    assert texts(shared("a"), GONE) == {}


def test_a_newer_database_or_a_wrong_url_gets_one_line_without_the_password(shared, postgres, tier):
    shared("a").stop()
    postgres.sql(
        "INSERT INTO memshift_migrations SELECT max(version) + 1 FROM memshift_migrations",
        tier.records,
    )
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
