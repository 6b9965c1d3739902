"""A store's process under kills, power cuts, a full disk and paused streams."""

import contextlib
import errno
import itertools
import os
import resource
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import memshift
import pytest
from support.chunks import PART, chunk_name, read_chunk, write_chunk
from support.clients import Reflected, eventually, metric
from support.memory_commands import memory, texts
from support.processes import Server, binary

PART_COUNT = 7
MIB = 16  # parts


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    env = {
        "LD_PRELOAD": str(binary().parents[1] / "tests/libfaulty_disk.so"),
        "FAULTY_DISK": str(folder),
        "ASAN_OPTIONS": "verify_asan_link_order=0",
    }

    @contextlib.contextmanager
    def failing(code, call, text):
        shutil.rmtree(folder / "hit", ignore_errors=True)
        (folder / "fault").symlink_to(f"{code} {call} {text}")
        try:
            yield
        finally:
            (folder / "fault").unlink()

    return SimpleNamespace(folder=folder, env=env, failing=failing)


def write_until_killed(store: Server, first: int, count: int) -> list[int]:
    """Writes numbered notes and chunks, kills the store in their midst, and returns the numbers
    of the acknowledged notes."""
    client = Reflected(store)
    put, put_request = client.method("MemoryService", "PutMemory")
    numbers = itertools.count(first)
    acknowledged: list[int] = []
    enough = threading.Event()

    def work() -> None:
        try:
            for number in itertools.islice(numbers, count):
                put(put_request(memory={"owner": {"user": "ana"}, "id": str(number), "text": "t"}))
                acknowledged.append(number)
                if len(acknowledged) >= count:
                    enough.set()
                write_chunk(client, number=number, parts=PART_COUNT)
        finally:
            enough.set()

    with ThreadPoolExecutor() as pool:
        for _ in range(4):
            pool.submit(work)
        enough.wait()
        store.kill()
    assert len(acknowledged) >= count
    return acknowledged


def lose_unsynced(data, disk):
    for file in data.glob("notes/*"):
        mark = disk.folder / str(file.stat().st_ino)
        synced = int(os.readlink(mark)) if mark.is_symlink() else 0
        os.truncate(file, min(synced, file.stat().st_size))


def test_kill_9_loses_no_acknowledged_note_and_leaves_no_half_chunk(tier, disk):
    """Every other kill also takes what was not synced, as a power cut does."""
    flags = ["--data", tier.data, "--kv-disk-budget", "64MiB"]
    acknowledged: list[int] = []
    for turn in range(kills := int(os.environ.get("MEMSHIFT_TEST_KILLS", "5"))):
        with Server("store", *flags, env=disk.env) as store:
            acknowledged += write_until_killed(store, first=turn * 200, count=30 + turn % 10)
        if turn % 2:
            lose_unsynced(tier.data, disk)

    with Server("store", *flags) as store:
        assert {str(number) for number in acknowledged} <= texts(store).keys()
        read, request = Reflected(store).method("ChunkService", "ReadChunks")
        last = range(200 * (kills - 5), 200 * kills)
        messages = list(read(request(chunks=[chunk_name(n) for n in last])))
    assert all(message.part_index == 0 for message in messages if message.HasField("fault"))
    parts = [message for message in messages if message.HasField("part")]
    assert parts
    assert len(parts) == PART_COUNT * len({message.chunk_index for message in parts})
    assert all(message.part.data == PART["data"] for message in parts)


def test_a_full_disk_refuses_writes_serves_reads_and_recovers_by_itself(tier, disk):
    store = tier.start("store", env=disk.env)
    api = Reflected(store)
    api.put("ana", "a", "tea")
    with disk.failing(errno.ENOSPC, "write", tier.data):
        for _ in range(2):
            with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
                api.put("ana", "b", "coffee")
        assert texts(store) == {"a": "tea"}
    time.sleep(6)  # RocksDB's own recovery would have begun by now.
    api.put("ana", "b", "coffee")
    store.kill()

    with disk.failing(errno.ENOSPC, "write", tier.data):
        store = tier.start("store", env=disk.env)
        assert texts(store) == {"a": "tea", "b": "coffee"}
        assert "disk is full" in memory(store, "put", "milk").stderr
    eventually(lambda: memory(store, "put", "--id", "c", "milk").returncode == 0)


def test_a_limit_on_file_size_is_a_full_disk_like_any_other(tier):
    store = tier.start("store", "--log-level", "off")
    api = Reflected(store)
    api.put("ana", "a", "tea")
    usual = resource.prlimit(store.process.pid, resource.RLIMIT_FSIZE, (4096, -1))
    with pytest.raises(grpc.RpcError, match="disk"):
        api.put("ana", "b", "coffee " * 2000)
    resource.prlimit(store.process.pid, resource.RLIMIT_FSIZE, usual)
    api.put("ana", "c", "milk")
    store.kill()
    assert texts(tier.start("store")) == {"a": "tea", "c": "milk"}


FILES = ["/data/", ".log", ".sst", "MANIFEST", ".dbtmp", ".blob", "/chunks/", "erasures", "/notes/"]
FAULTS = list(itertools.product([errno.ENOSPC, errno.EIO], ["write", "half", "sync"], FILES))


def test_each_kind_of_write_may_fail_and_the_notes_are_just_those_acknowledged(tier, disk):
    """An erasure writes tables, manifests and its own log, in all three databases."""
    store = tier.start("store", env=disk.env)
    api, client = Reflected(store), memshift.Client(store.grpc, retries=0)
    wanted = {}

    def succeeds(call, *arguments, **options):
        assert store.process.poll() is None, store.log()[-2000:]
        with contextlib.suppress(grpc.RpcError, memshift.MemshiftError):
            call(*arguments, **options)
            return True
        return False

    def put(name):
        done = succeeds(client.put, f"text {name}", user="ana", id=name)
        wanted.update({name: f"text {name}"} if done else {})
        return done

    def erase_and_see_the_fault():
        succeeds(write_chunk, api, "ana")
        succeeds(client.erase, user="bo")
        return (disk.folder / "hit").exists()

    for cycle, fault in enumerate(FAULTS):
        eventually(
            lambda cycle=cycle: put(f"{cycle}a") and succeeds(write_chunk, api, "ana", number=cycle)
        )
        with disk.failing(*fault):
            put(f"{cycle}b")
            if succeeds(client.delete, f"{cycle}a", user="ana"):
                del wanted[f"{cycle}a"]
            eventually(erase_and_see_the_fault)
            put(f"{cycle}c")
            assert {note.id: note.text for note in client.list(user="ana")} == wanted, fault
    eventually(lambda: put("last") and succeeds(client.erase, user="bo"))
    assert texts(store) == wanted
    store.kill()
    assert texts(tier.start("store")) == wanted


def test_five_fills_and_restarts_stay_within_the_slack_and_evict_no_note(tier):
    for turn in range(5):
        store = tier.start("store", "--kv-disk-budget", "64MiB")
        api = Reflected(store)
        api.put("ana", str(turn), "tea")
        for number in range(20):
            write_chunk(api, number=20 * turn + number, parts=4 * MIB)
        assert len(texts(store)) == turn + 1
        assert store.stop() == 0
        assert 60 << 20 < sum(f.stat().st_size for f in tier.data.glob("chunks/*")) < 112 << 20


@pytest.mark.parametrize("change", ["delete", "overwrite", "evict"])
def test_a_paused_stream_gets_the_whole_old_chunk(tier, change):
    store = tier.start("store", "--kv-disk-budget", "48MiB")
    api, reader = Reflected(store), Reflected(store)
    api.put("ana", "a", "tea")
    write_chunk(api, "ana", parts=32 * MIB, note={"owner": {"user": "ana"}, "id": "a"})
    stream = read_chunk(reader, "ana")
    first = next(stream)
    if change == "delete":
        memory(store, "delete", "a")
    else:
        write_chunk(api, "ana", number=change == "evict", parts=20 * MIB)
    assert next(read_chunk(api, "ana")).part_count != 32 * MIB
    parts = [(message.part_count, message.part.data) for message in (first, *stream)]
    assert parts == [(32 * MIB, PART["data"])] * (32 * MIB)
    eventually(lambda: metric(store, "store_pinned_chunks") == 0)
