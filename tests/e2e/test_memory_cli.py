"""`memshift store` and `memshift memory` as whole processes."""

import itertools
import json
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support.clients import Reflected, page
from support.processes import Server, error_line, run

PART = {"data": b"kv" * 32768, "checksum": 0x57AD291FDAD7E5B2}  # Its XXH3-64.
PART_COUNT = 7


@pytest.fixture
def store(tmp_path: Path) -> Iterator[Server]:
    with Server("store", "--data", tmp_path / "data", "--log-level", "debug") as server:
        yield server


def memory(
    store: Server, *arguments: str | Path, user: str = "ana", stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    return run("memory", *arguments, "--server", store.grpc, "--user", user, stdin=stdin)


def report(store: Server, *arguments: str | Path, user: str = "ana", stdin: str = "") -> Any:
    return json.loads(memory(store, *arguments, "--json", user=user, stdin=stdin).stdout)


def texts(store: Server, user: str = "ana") -> dict[str, str]:
    return {note["id"]: note["text"] for note in report(store, "list", user=user)["memories"]}


def test_a_note_is_put_found_and_deleted(store: Server) -> None:
    assert memory(store, "put", "--id", "home", "Ana moved to Porto.").stdout == "created home\n"
    assert report(store, "put", "--id", "food", "-", stdin="No\npeanuts\0")["outcome"] == "created"
    assert memory(store, "get", "home").stdout == "Ana moved to Porto.\n"
    assert report(store, "get", "food")["text"] == "No\npeanuts\0"
    assert memory(store, "list").stdout == "food\tNo peanuts \nhome\tAna moved to Porto.\n"
    assert [hit["id"] for hit in report(store, "search", "moving", "house")["hits"]] == ["home"]
    assert texts(store, "bo") == {}
    assert report(store, "list", "--space", "ana") == {"memories": []}
    assert report(store, "delete", "home")["outcome"] == "deleted"
    assert "no note 'home'" in error_line(memory(store, "get", "home"))


def test_variables_stand_for_flags(store: Server) -> None:
    env = {"MEMSHIFT_SERVER": store.grpc, "MEMSHIFT_USER": "bo", "MEMSHIFT_JSON": "1"}
    assert json.loads(run("memory", "put", "tea", env=env).stdout)["user"] == "bo"
    assert json.loads(run("memory", "put", "tea", "--user", "cy", env=env).stdout)["user"] == "cy"


def test_mistakes_get_one_line(store: Server, tmp_path: Path) -> None:
    assert "--user" in error_line(run("memory", "list", "--server", store.grpc))
    assert "user is empty" in error_line(memory(store, "list", "--json", user=""))
    assert "JSON object" in error_line(memory(store, "put", "tea", "--metadata", "{"))
    assert "limit" in error_line(memory(store, "put", "-", stdin="x" * (2**20 + 1)))
    assert "No such file" in error_line(memory(store, "import", tmp_path / "none"))
    assert "directory" in error_line(memory(store, "import", tmp_path))
    store.stop()
    assert "cannot reach" in error_line(memory(store, "list"))


def test_a_folder_or_port_in_use_gets_one_line(store: Server, tmp_path: Path) -> None:
    free = "127.0.0.1:0"
    for data, grpc_address, http_address in [
        ("data", free, free),
        ("other", store.grpc, free),
        ("other", free, store.http),
    ]:
        flags = ["--grpc", grpc_address, "--http", http_address]
        assert "in use" in error_line(run("store", "--data", tmp_path / data, *flags))
    assert report(store, "put", "tea")["outcome"] == "created"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_import_reads_saved_files_and_a_second_run_changes_nothing(
    store: Server, tmp_path: Path, encoding: str
) -> None:
    rows = ['{"ID": 7, "Text": "東京👩‍👩‍👧"}', "", " ", '{"text": "tea", "user": "bo"}']
    file = tmp_path / "notes.txt"
    file.write_bytes("\r\n".join(rows).encode(encoding))
    assert memory(store, "import", file).stdout == "2 created, 0 updated, 0 unchanged, 0 refused\n"
    assert texts(store) == {"7": "東京👩‍👩‍👧"}
    assert list(texts(store, "bo").values()) == ["tea"]
    assert report(store, "import", file)["unchanged"] == 2


def test_import_names_bad_rows_and_keeps_the_rest(store: Server) -> None:
    rows = [
        "My notes",
        json.dumps({"id": "a", "text": "first", "tags": []}),
        json.dumps({"id": "b", "text": "x" * 5_000_000}),
        json.dumps({"id": "c", "text": "x" * 9_000_000}),
        r'{"id": "d", "text": "\ud83d"}',
        json.dumps({"id": "a", "text": "again"}),
        json.dumps({"id": "b", "text": "last"}),
    ]
    result = memory(store, "import", "-", "--json", stdin="\n".join(rows))
    assert result.returncode == 1
    assert [error["line"] for error in json.loads(result.stdout)["errors"]] == [1, 3, 4, 5, 6]
    assert "line 3: the text has 5000000 bytes" in result.stderr
    assert "line 6: line 2 has the same id" in result.stderr
    assert 'ignored the keys "tags"' in result.stderr
    assert texts(store) == {"a": "first", "b": "last"}
    assert report(store, "import", "-", stdin="\n".join(rows))["unchanged"] == 2


@pytest.mark.parametrize(
    "content",
    [
        "id,text\na,tea\n",
        '[{"id": "a", "text": "tea"}]',
        '[\n{"id": "a", "text": "tea"},\n{"id": "b", "text": "tea"}\n]',
        '{"results": [\n{"id": "a", "text": "tea"}\n]}',
        json.dumps({"id": "a", "text": "tea"}, indent=2),
    ],
)
def test_import_says_when_a_file_is_not_json_lines(store: Server, content: str) -> None:
    assert "not JSON Lines" in error_line(memory(store, "import", "-", stdin=content))
    assert texts(store) == {}


def test_import_warns_of_an_empty_file(store: Server) -> None:
    result = memory(store, "import", "-")
    assert (result.returncode, result.stderr) == (0, "standard input: there are no rows\n")


def test_an_export_imports_to_the_same_records(store: Server) -> None:
    metadata = r'{"n":9,"s":"9","z":null,"id":9007199254740993,"f":1.10,"e":"\u00e9"}'
    rows = [json.dumps({"id": f"n{i}", "text": f"a\0b\n{i}"}) for i in range(2500)]
    rows.append(f'{{"text":"t","metadata":{metadata},"create_time":"2024-11-03T01:30:00-07:00"}}')
    assert report(store, "import", "-", stdin="\n".join(rows))["created"] == 2501
    exported = memory(store, "export").stdout
    assert f'"metadata":{metadata},"create_time":"2024-11-03T08:30:00Z"' in exported
    assert report(store, "import", "-", stdin=exported)["unchanged"] == 2501
    assert report(store, "import", "-", user="bo", stdin=exported)["created"] == 2501
    assert memory(store, "export", user="bo").stdout == exported


def test_health_answers_and_logs_and_metrics_hold_no_text(store: Server) -> None:
    health = health_pb2_grpc.HealthStub(Reflected(store).channel)
    status = health.Check(health_pb2.HealthCheckRequest()).status
    assert status == health_pb2.HealthCheckResponse.SERVING
    assert page(store, "/healthz") == "ready\n"
    memory(store, "put", "marzipan")
    memory(store, "put", "marzipan", "--metadata", "{marzipan")
    memory(store, "search", "marzipan")
    metrics = page(store, "/metrics")
    assert 'memshift_store_calls_total{code="OK",method="PutMemory"} 1' in metrics
    assert "marzipan" not in metrics + store.log()


def test_sigterm_ends_a_watch_and_exits_cleanly(store: Server) -> None:
    watch, request = Reflected(store).method("ChunkService", "Watch")
    stream = watch(request())
    assert next(stream).HasField("heartbeat")
    assert store.stop() == 0
    with pytest.raises(grpc.RpcError, match="the store is stopping"):
        list(stream)


def write_until_killed(store: Server, first: int, count: int) -> list[int]:
    """Writes numbered notes and chunks, kills the store in their midst, and returns the numbers
    of the acknowledged notes."""
    client = Reflected(store)
    put, put_request = client.method("MemoryService", "PutMemory")
    write, write_request = client.method("ChunkService", "WriteChunk")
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
                header = {"name": {"digest": b"%32d" % number}, "part_count": PART_COUNT}
                parts = [write_request(part=PART)] * PART_COUNT
                write(iter([write_request(header=header), *parts]))
        finally:
            enough.set()

    with ThreadPoolExecutor() as pool:
        for _ in range(4):
            pool.submit(work)
        enough.wait()
        store.kill()
    assert len(acknowledged) >= count
    return acknowledged


def test_kill_9_loses_no_acknowledged_note_and_leaves_no_half_chunk(tmp_path: Path) -> None:
    flags = ["--data", str(tmp_path), "--kv-disk-budget", "64MiB"]
    acknowledged: list[int] = []
    for turn in range(5):
        with Server("store", *flags) as store:
            acknowledged += write_until_killed(store, first=turn * 200, count=30 + turn)

    with Server("store", *flags) as store:
        assert {str(number) for number in acknowledged} <= texts(store).keys()
        read, request = Reflected(store).method("ChunkService", "ReadChunks")
        messages = list(read(request(chunks=[{"digest": b"%32d" % n} for n in range(1000)])))
    assert all(message.part_index == 0 for message in messages if message.HasField("fault"))
    parts = [message for message in messages if message.HasField("part")]
    assert parts
    assert len(parts) == PART_COUNT * len({message.chunk_index for message in parts})
    assert all(message.part.data == PART["data"] for message in parts)
