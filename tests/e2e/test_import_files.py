"""Markdown, plain text, ChatGPT's export, folders of them, and other encodings."""

import json
import zipfile

import pytest
from support.memory_commands import memory, report, texts
from support.processes import error_line

DIARY = """---
tags: [home]
---
Kept by Ana.

# Health

## Allergies
- Peanuts

```sh
# no heading
```

Zoë
---
Her sister.
"""


def stored(store):
    return {note["text"]: note for note in report(store, "list")["memories"]}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_folder_gives_a_note_for_each_section_and_each_line(store, tmp_path, line_end):
    files = {"a/Diary.MD": DIARY, "b.txt": "tea\n\n  rain \n", ".trash/c.md": "old", "d.png": ""}
    for name, text in files.items():
        (path := tmp_path / "notes" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, newline=line_end)
    result = memory(store, "import", tmp_path / "notes")
    assert (result.returncode, result.stderr.endswith("conversations: 1\n")) == (0, True)
    notes = stored(store)
    allergies = "# Health\n\n## Allergies\n- Peanuts\n\n```sh\n# no heading\n```"
    assert set(notes) == {"Kept by Ana.", allergies, "Zoë\n---\nHer sister.", "tea", "rain"}
    assert notes["Zoë\n---\nHer sister."]["metadata"] == {
        "file": "a/Diary.MD",
        "headings": ["Health", "Zoë"],
        "front_matter": "tags: [home]",
    }
    assert report(store, "import", tmp_path / "notes")["unchanged"] == 5


def test_a_format_can_be_named(store):
    lines = [f"note {number}" for number in range(30)]
    assert (
        report(store, "import", "-", "--format", "text", stdin="\n".join(["text", *lines]))[
            "created"
        ]
        == 31
    )
    assert "--format" in error_line(memory(store, "import", "-", stdin="tea\n"))


def test_a_bad_line_in_a_folder_is_named_by_its_file(store, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    (folder / "a.txt").write_bytes(b"tea\n" * 25 + b"caf\xe9\nrain")
    (error,) = report(store, "import", folder)["errors"]
    assert (error["file"], error["line"]) == ("a.txt", 26)
    assert set(texts(store).values()) == {"tea", "rain"}


def conversation(*messages):
    nodes = {"0": {"message": None, "parent": None}}
    for number, (role, parts, fields) in enumerate(messages, 1):
        content = {"content_type": "text", "parts": parts}
        message = {"id": str(number), "author": {"role": role}, "content": content}
        message |= {"create_time": 1700000000.25 + number, "recipient": "all"} | fields
        nodes[str(number)] = {"message": message, "parent": str(number - 1)}
    return {"title": "Tea", "mapping": nodes, "current_node": str(len(messages))}


def test_chatgpts_export_gives_the_kept_branch_and_the_saved_memories(store, tmp_path):
    kept = conversation(
        ("system", ["Be kind."], {}),
        ("user", ["hidden"], {"metadata": {"is_visually_hidden_from_conversation": True}}),
        ("user", [{"content_type": "image_asset_pointer"}, "I like tea."], {}),
        ("assistant", ["Likes tea."], {"recipient": "bio"}),
        ("tool", ["Saved."], {}),
        ("assistant", ["search(tea)"], {"recipient": "web"}),
        ("assistant", ["Yes"], {"create_time": None}),
        ("user", ["Yes"], {}),
        ("user", ["Yes"], {}),
    )
    kept["mapping"]["x"] = conversation(("user", ["edited away"], {}))["mapping"]["1"]
    circle = conversation(("user", ["again"], {}))
    circle["mapping"]["0"]["parent"] = "1"
    (folder := tmp_path / "export").mkdir()
    (folder / "conversations.json").write_text(json.dumps([circle, kept]))
    result = report(store, "import", folder)
    assert (result["created"], [error["item"] for error in result["errors"]]) == (5, [1])
    notes = stored(store)
    assert set(notes) == {"I like tea.", "Likes tea.", "Yes"}
    saved = notes["Likes tea."]
    assert saved["metadata"] == {"conversation": "Tea", "message": "4", "role": "memory"}
    assert saved["create_time"].startswith("2023-11-14T22:13:24")

    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.write(folder / "conversations.json")
    assert "unpack it" in error_line(memory(store, "import", tmp_path / "export.zip"))


@pytest.mark.parametrize(
    ("encoding", "text"), [("windows-1252", "café €"), ("shift_jis", "東京"), ("utf-16le", "Zoë")]
)
@pytest.mark.parametrize(
    ("name", "layout"), [("a.csv", "text\n%s"), ("a.json", '{"text": "%s"}'), ("a.md", "%s")]
)
def test_another_encoding_is_read_only_if_it_is_named(
    store, tmp_path, encoding, text, name, layout
):
    (file := tmp_path / name).write_bytes((layout % text).encode(encoding))
    result = memory(store, "import", file)
    assert (result.returncode, "--encoding" in result.stderr, texts(store)) == (1, True, {})
    assert "no encoding klingon" in error_line(
        memory(store, "import", file, "--encoding", "klingon")
    )
    assert memory(store, "import", file, "--encoding", encoding).returncode == 0
    assert list(texts(store).values()) == [text]


@pytest.mark.parametrize("odd", ["Note, call Bo", "{braces} are odd", '{"text": "a"}', "text"])
@pytest.mark.parametrize("place", [2, 3, 4])
def test_a_line_of_text_that_looks_like_records_loses_no_other(store, tmp_path, odd, place):
    lines = ["tea at five", "rain in May", "Bo has a cat", "Cy is away"]
    if odd == "text":  # All that follows would be a column.
        place = len(lines)
    lines.insert(place, odd)
    (file := tmp_path / "notes.txt").write_text("\n".join(lines))
    memory(store, "import", file)
    assert set(texts(store).values()) == set(lines)


def test_a_table_with_a_title_in_a_text_file_is_a_table(store, tmp_path):
    (file := tmp_path / "notes.txt").write_text("My notes\n\nid\ttext\na\ttea\nb\train\n")
    memory(store, "import", file)
    assert texts(store) == {"a": "tea", "b": "rain"}


def test_a_stray_zero_byte_costs_no_other_row(store, tmp_path):
    (file := tmp_path / "notes.csv").write_text("id,text\na,one \0 here\nb,rain\n")
    report(store, "import", file)
    assert texts(store)["b"] == "rain"
