"""What the first release wrote opens whole: see tests/fixtures/release-1/README.md."""

import json
import shutil
from pathlib import Path

import memshift
import pytest
from support.chunks import PART, read_chunk
from support.clients import Reflected, metric
from support.processes import error_line, run

RELEASE = Path(__file__).parents[1] / "fixtures/release-1"
KEYS = json.loads((RELEASE / "test-keys.json").read_text())


def check_whole(tier):
    store = tier.start("store", "--keys", RELEASE / "keys.json")
    flags = ["--server", store.grpc, "--api-key", KEYS["acme"]]
    owners = ["--user", "ana"], ["--user", "zelda"], ["--space", "team"]
    exported = "".join(run("memory", "export", *owner, *flags).stdout for owner in owners)
    assert exported == (RELEASE / "export.jsonl").read_text()
    with memshift.Client(store.grpc, api_key=KEYS["acme"]) as client:
        assert [hit.memory.id for hit in client.search("moving", user="ana")] == ["home"]
        assert client.usage().notes == exported.count("\n")
        client.put("tea", user="ana")
        with pytest.raises(memshift.MemshiftError, match="quota"):
            client.put("a" * 5000, user="ana")
    with memshift.Client(store.grpc, api_key=KEYS["reader"]) as client:
        assert client.get("home", user="ana").text == "Another tenant's Ana."
        with pytest.raises(memshift.MemshiftError, match="role write"):
            client.delete("home", user="ana")
    return store


def test_a_folder_that_was_killed_opens_with_its_keys_and_its_linked_kv(tier):
    shutil.copytree(RELEASE / "folder", tier.data)
    store = check_whole(tier)
    with memshift.Client(store.grpc, api_key=KEYS["reader"]) as client:
        assert client.get("late", user="bo").text == "Written just before the kill."
    api = Reflected(
        store, ("authorization", f"Bearer {KEYS['service']}"), ("memshift-tenant-bin", b"acme")
    )
    assert next(read_chunk(api, "ana")).part.data == PART["data"]
    assert metric(store, "store_chunks") == 1  # The other is of text that nothing could take back.


def test_a_model_keeps_the_fingerprint_that_retention_heads_are_bound_to(tier):
    with memshift.Client(tier.start("serve").grpc) as client:
        plan = client.plan(memshift.Prompt([{"role": "user", "content": "Hello"}]))
    first = "71d5f17f51a9b7337194d8a2dca4a1186c711a2a2ff4a153a27bb9ab6d198660"
    assert plan.model_fingerprint.hex() == first


@pytest.mark.parametrize("has_run", [False, True])
def test_a_backup_restores_without_the_user_who_was_erased_since(tier, tmp_path, has_run):
    shutil.copytree(RELEASE / "folder", tier.data)
    command = ["restore", shutil.copytree(RELEASE / "backup", tmp_path / "backup"), "--data"]
    assert "would come back" in error_line(run(*command, tmp_path / "new"))
    if has_run:
        tier.start("store").stop()
    shutil.rmtree(tier.data / "notes")
    assert run(*command, tier.data).returncode == 0
    check_whole(tier)


@pytest.fixture
def first_schema(tier, postgres):
    tier.records = postgres.new_database()
    postgres.load((RELEASE / "postgres.sql").read_text(), tier.records)
    return lambda statement: postgres.sql(statement, tier.records)


def test_a_postgresql_dump_moves_into_tables(tier, first_schema):
    kinds = {"notes": "n", "receipts": "r", "contexts": "c", "erasures": "e", "sessions": "s"}
    rows = "SELECT count(*) FROM memshift_rows WHERE substr(key, 1, 1) = '{}'"
    before = {table: first_schema(rows.format(kind)) for table, kind in kinds.items()}
    tier.start("store").stop()
    assert {t: first_schema(f"SELECT count(*) FROM memshift_{t}") for t in kinds} == before
    assert first_schema("SELECT to_regclass('memshift_rows')") == ""
    check_whole(tier)


def test_a_migration_that_meets_damage_changes_nothing(tier, first_schema):
    rows = first_schema("SELECT count(*) FROM memshift_rows")
    first_schema("UPDATE memshift_rows SET value = '\\x01ff' WHERE substr(key, 1, 1) = 'n'")
    with pytest.raises(RuntimeError, match="note is damaged"):
        tier.start("store")
    assert first_schema("SELECT max(version) FROM memshift_migrations") == "1"
    assert first_schema("SELECT count(*) FROM memshift_rows") == rows


def test_the_second_schemas_notes_get_new_terms(tier, postgres):
    tier.records = postgres.new_database()
    with tier.start("store") as store:
        Reflected(store).put("ana", "a", "older terms")
    for statement in (
        "UPDATE memshift_notes SET text = 'Malmö'",
        "DROP TABLE memshift_responses",
        "DELETE FROM memshift_migrations WHERE version = 3",
    ):
        postgres.sql(statement, tier.records)
    with memshift.Client(tier.start("store").grpc) as client:
        assert [len(client.search(word, user="ana")) for word in ("malmo", "older")] == [1, 0]
        assert client.usage().notes == 1
