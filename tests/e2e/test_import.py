"""`memshift memory import` and `export`."""

import json
from datetime import datetime, timedelta, timezone
from pathlib import Path

import memshift
import pytest
from memshift.langgraph import MemshiftStore
from support.memory_commands import memory, report, texts
from support.processes import Server, error_line, run

pytestmark = pytest.mark.usefixtures("both_records")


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
    assert [error["line"] for error in json.loads(result.stdout)["errors"]] == [3, 4, 5, 6]
    assert "line 3: the text has 5000000 bytes" in result.stderr
    assert "line 6: line 2 has the same id" in result.stderr
    assert "line 1 is taken for a title" in result.stderr
    assert texts(store) == {"a": "first", "b": "last"}
    assert report(store, "import", "-", stdin="\n".join(rows))["unchanged"] == 2


@pytest.mark.parametrize(
    "content",
    [
        "id,text\na,tea\n",
        "```csv\nid,text\na,tea\n```\n",
        "My notes;;\r\n\r\n;ID ; Text\r\n0;a;tea\r\n;;\r\n",
        'sep=\t\n"text"\t"id"\n"tea"\t"a"',
        '[{"id": "a", "text": "tea"}]',
        '[\n{"id": "a", "text": "tea"},\n]',
        '{"results": [\n{"id": "a", "text": "tea"}\n]}',
        json.dumps({"id": "a", "text": "tea"}, indent=2),
    ],
)
def test_import_needs_no_format_flag(store: Server, content: str) -> None:
    assert memory(store, "import", "-", stdin=content).returncode == 0
    assert texts(store) == {"a": "tea"}


def test_import_says_when_it_finds_no_format(store: Server) -> None:
    assert "column named text" in error_line(memory(store, "import", "-", stdin="a,tea\nb,cat\n"))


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


def imported(store, rows, *flags):
    result = run(
        "memory", "import", "-", "--server", store.grpc, *flags, stdin=json.dumps(rows, indent=2)
    )
    return result.returncode, result.stdout.strip(), result.stderr


def test_a_mem0_export_keeps_its_owners_times_and_fields(store):
    first = {"id": "a", "memory": "Likes tea", "hash": "f0", "metadata": {"n": 9}, "user_id": "bo"}
    first |= {"agent_id": "cook", "created_at": "2024-11-03T01:30:00.5-07:00", "updated_at": None}
    second = {
        "id": "b",
        "memory": "Trip",
        "metadata": None,
        "user_id": "cy",
        "expiration_date": "2999-01-01",
    }
    rows = [first, second, second | {"id": "c", "expiration_date": "2001-01-01"}]
    assert imported(store, {"results": rows})[:2] == (
        0,
        "2 created, 0 updated, 0 unchanged, 1 expired, 0 refused",
    )
    note = report(store, "get", "a", user="bo")
    assert (note["metadata"], note["create_time"]) == (
        {"n": 9, "agent_id": "cook"},
        "2024-11-03T08:30:00.500Z",
    )
    exported = memory(store, "export", user="cy").stdout
    assert json.loads(exported)["expire_time"] == "2999-01-02T00:00:00Z"
    assert report(store, "import", "-", user="cy", stdin=exported)["unchanged"] == 1
    assert imported(store, {"record_count": 3, "records": rows})[0] == 0
    for partial in {"results": rows, "next": "page 2"}, {"record_count": 4, "records": rows}:
        code, counts, message = imported(store, partial)
        assert (code, "2 unchanged" in counts, "of an export" in message) == (1, True, True)


def test_an_a_mem_export_is_read_in_a_named_zone(store):
    rows = [
        {
            "id": 1,
            "content": "Tea",
            "keywords": '["tea"]',
            "links": [2, "x"],
            "timestamp": "202603010915",
        },
        {
            "id": 2,
            "content": "Cat",
            "context": "Pets",
            "tags": [],
            "timestamp": "1:56 pm on 8 May, 2023",
        },
    ]
    assert "line 2, item 1: the row names no owner" in imported(store, rows)[2]
    code, _, remark = imported(store, rows, "--user", "ana", "--time-zone", "Asia/Tokyo")
    assert (code, "Asia/Tokyo" in remark) == (0, True)
    assert [
        (n["text"], n["create_time"], n["metadata"]) for n in report(store, "list")["memories"]
    ] == [
        ("Tea", "2026-03-01T00:15:00Z", {"keywords": ["tea"], "links": [2, "x"]}),
        ("Cat", "2023-05-08T04:56:00Z", {"context": "Pets", "tags": []}),
    ]


def test_a_langgraph_export_opens_in_the_langgraph_store(store):
    values = [{"fact": "Likes tea", "n": 1}, {"n": 2}]
    time = "2025-01-02T03:04:05+00:00"
    rows = [
        {
            "namespace": ["memories", user],
            "key": "k",
            "value": value,
            "created_at": time,
            "updated_at": time,
        }
        for user, value in zip(["ana", "bo"], values, strict=True)
    ]
    assert "--user-segment" in imported(store, rows)[2]
    flags = ["--user-segment", "1", "--text-field", "fact"]
    assert imported(store, rows, *flags)[1] == "2 created, 0 updated, 0 unchanged, 0 refused"
    assert list(texts(store).values()) == ["Likes tea"]
    with memshift.Client(store.grpc) as client:
        items = MemshiftStore(client, user_label=1).search(("memories",))
    assert [item.dict() for item in items] == [row | {"score": None} for row in rows]


def test_a_dry_run_names_bad_rows_and_needs_no_store(store):
    store.stop()
    code, counts, message = imported(
        store, [{"text": "a"}, {"text": ""}], "--user", "ana", "--dry-run"
    )
    assert (code, counts, "item 2: the text is empty" in message) == (1, "1 valid, 1 refused", True)


def test_a_mem0_note_lasts_through_its_last_day_in_both_sdks(store):
    today = datetime.now(timezone.utc).date()
    rows = [{"id": "py", "memory": "a", "expiration_date": str(today)}]
    rows += [{"id": "ts", "memory": "b", "metadata": {"expiration_date": str(today)}}]
    rows += [
        {"id": "old", "memory": "c", "metadata": {"expiration_date": str(today - timedelta(1))}}
    ]
    assert report(store, "import", "-", stdin=json.dumps({"results": rows}))["expired"] == 1
    ends = [note["expire_time"] for note in report(store, "list")["memories"]]
    assert ends == [f"{today + timedelta(1)}T00:00:00Z"] * 2


@pytest.mark.parametrize("count", [19, 20, 21])
def test_an_export_of_just_mem0s_default_page_is_pointed_out(store, count):
    text = json.dumps({"results": [{"id": i, "memory": "a"} for i in range(count)]})
    result = memory(store, "import", "-", stdin=text)
    assert (result.returncode, "may be cut" in result.stderr) == (0, count == 20)
