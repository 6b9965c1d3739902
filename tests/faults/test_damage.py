"""Seeded damage to every kind of file: the result is the right data, or a refusal that names it."""

import os
import random
import shutil

import memshift
import pytest
from support.chunks import PART, read_chunk, write_chunk
from support.clients import Reflected
from support.memory_commands import texts
from support.processes import Server, error_line, run

DAMAGES = int(os.environ.get("MEMSHIFT_TEST_DAMAGES", "120"))
NOTES = {f"{i:02}": f"note {i} " * (1 + i % 7) for i in range(20) if i not in (3, 17)}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Each has NOTES. Others were deleted or erased, some before a restart and some after."""
    root = tmp_path_factory.mktemp("folders")
    data = root / "stopped"

    def write(store, numbers, deleted):
        with memshift.Client(store.grpc) as client:
            for name in (f"{number:02}" for number in numbers):
                client.put(NOTES.get(name, "deleted"), user="ana", id=name)
            client.delete(deleted, user="ana")

    with Server("store", "--data", data) as store, memshift.Client(store.grpc) as client:
        client.put("an earlier life", user="ana")
        client.erase(user="ana")
        client.put("erased", user="bo")
        write(store, [*range(10), 17], "17")
        write_chunk(Reflected(store), "ana")
    with Server("store", "--data", data) as store, memshift.Client(store.grpc) as client:
        write(store, [i for i in range(10, 20) if i != 17], "03")
        shutil.copytree(data, root / "killed")
        assert run("backup", root / "backup", "--server", store.grpc).returncode == 0
    shutil.copytree(data, root / "erased")
    with Server("store", "--data", root / "erased") as store:
        memshift.Client(store.grpc).erase(user="bo")
    return root


def damage(folder, draw):
    """Changes one file, and returns it."""
    file = draw.choice(sorted(f for f in folder.rglob("*") if f.is_file() and f.stat().st_size))
    before = data = file.read_bytes()
    while data == before:
        at, kind = draw.randrange(len(before)), draw.choice(["flip", "cut", "zero"])
        size = min(draw.choice([1, 8, 512, 4096]), len(before) - at)
        flipped = bytes([before[at] ^ 1 << draw.randrange(8)])
        data = (
            before[:at]
            + {
                "flip": flipped + before[at + 1 :],
                "cut": b"",
                "zero": bytes(size) + before[at + size :],
            }[kind]
        )
    file.write_bytes(data)
    return file


def refusal_of(result):
    """RocksDB's own warnings may come before it."""
    assert result.returncode == 1
    return result.stderr.splitlines()[-1]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def check_store(data, file, has_bo):
    """Whether it gave the right data. If not, it has refused as it should."""
    before = contents(data)
    try:
        with (
            Server("store", "--data", data) as store,
            memshift.Client(store.grpc, retries=0) as client,
        ):
            try:
                assert {note.id: note.text for note in client.list(user="ana")} == NOTES
                assert len(list(client.list(user="bo"))) == has_bo
                assert {
                    hit.memory.id for hit in client.search("note", user="ana", limit=99)
                } == NOTES.keys()
                assert client.usage(user="ana").notes == len(NOTES)
            except memshift.MemshiftError as error:
                refusal = str(error)
            else:
                parts = [
                    m.part.data for m in read_chunk(Reflected(store), "ana") if m.HasField("part")
                ]
                assert set(parts) <= {PART["data"]}
                return True
    except RuntimeError as error:
        refusal = str(error).splitlines()[-1]
        assert file.suffix == ".sst" or contents(data) == before
    assert file.name in refusal
    assert file.read_bytes() == before[file]
    return False


def check_restore(backup, log, data, file):
    before = contents(backup)
    result = run("restore", backup, "--data", data, "--erasures", log)
    assert contents(backup) == before
    if result.returncode == 0:
        return check_store(data, file, has_bo=False)
    assert file.name in refusal_of(result)
    assert not data.exists()
    return False


def test_no_damage_loses_or_revives_a_note_in_silence(folders, tmp_path):
    right = 0
    for seed in range(DAMAGES):
        draw, work = random.Random(seed), tmp_path / str(seed)
        kind = ["stopped", "killed", "erased", "backup"][seed % 4]
        shutil.copytree(folders / kind, work / "folder")
        if kind == "backup":
            shutil.copy(folders / "erased/erasures", work / "log")
        file = damage(work, draw)
        print(seed, file)
        if kind == "backup":
            right += check_restore(work / "folder", work / "log", work / "data", file)
        else:
            right += check_store(work / "folder", file, has_bo=kind != "erased")
        shutil.rmtree(work)
    print(f"{right} of {DAMAGES} gave the right data, and the others a refusal")
    assert 0.2 * DAMAGES < right < 0.9 * DAMAGES


def test_a_damaged_log_can_be_given_up_on_purpose(folders, tier):
    shutil.copytree(folders / "killed", tier.data)
    log = max(tier.data.glob("notes/*.log"), key=lambda file: file.stat().st_size)
    os.truncate(log, log.stat().st_size // 2)
    assert "--accept-loss" in refusal_of(run("doctor", "--data", tier.data))
    assert run("doctor", "--data", tier.data, "--accept-loss").returncode == 0
    assert "12" in (kept := texts(tier.start("store")))
    assert "19" not in kept


def test_a_torn_write_that_was_never_acknowledged_is_dropped(folders, tier):
    shutil.copytree(folders / "killed", tier.data)
    log = max(tier.data.glob("notes/*.log"), key=lambda file: file.stat().st_size)
    log.write_bytes(log.read_bytes() + log.read_bytes()[:20] + bytes(300))
    assert texts(tier.start("store")) == NOTES


def test_a_log_that_began_after_the_backup_does_not_vouch_for_it(folders, tier):
    tier.start("store").stop()
    shutil.rmtree(tier.data / "notes")
    command = ["restore", folders / "backup", "--data", tier.data]
    for flags in [], ["--erasures", tier.data / "erasures"]:
        assert "would come back" in error_line(run(*command, *flags))
    assert run(*command, "--no-erasures").returncode == 0
    assert len(texts(tier.start("store"), "bo")) == 1
