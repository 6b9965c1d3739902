"""A store's process under kills, power cuts, a full disk and paused streams."""

import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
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
    return SimpleNamespace(folder=folder, env=env)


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
    (disk.folder / "full").touch()
    for _ in range(2):
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            api.put("ana", "b", "coffee")
    assert texts(store) == {"a": "tea"}
    (disk.folder / "full").unlink()
    eventually(lambda: memory(store, "put", "--id", "b", "coffee").returncode == 0)
    store.kill()
    assert texts(tier.start("store")) == {"a": "tea", "b": "coffee"}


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
