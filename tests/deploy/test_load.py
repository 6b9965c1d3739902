"""The configurations of ghz."""

import json

import pytest
from support.memory_commands import memory, report
from support.processes import error_line, run
from support.programs import ROOT, output

CONFIGS = {file.stem: json.loads(file.read_text()) for file in (ROOT / "deploy/ghz").glob("*.json")}


@pytest.fixture
def seeded(tier, tiny):
    server = tier.start("serve", "--random-weights", model=tiny)
    assert memory(server, "import", "-", stdin=output(ROOT / "deploy/ghz/seed.sh")).returncode == 0
    return server


def test_grpcurl_and_bench_load_both_make_each_call(seeded, tmp_path):
    proofs = {
        "empty": "SERVING",
        "get": "Order 9999 left",
        "put": "CREATED",
        "search": "Order 9999 left",
        "prefill": "trailer",
    }
    for name, config in CONFIGS.items():
        data = json.dumps(config["data"]).replace("{{.RequestNumber}}", "9999")
        assert proofs.pop(name) in output(
            "grpcurl", "-plaintext", "-d", data, seeded.grpc, config["call"]
        )
        (tmp_path / f"{name}.json").write_text(json.dumps(config | {"total": 128}))
    assert not proofs
    result = run("bench", "load", *tmp_path.glob("*.json"), "--server", seeded.grpc, "--json")
    assert [(row["calls"], row["errors"]) for row in json.loads(result.stdout)] == [(128, {})] * 5
    assert report(seeded, "usage", user="load-puts")["notes"] == 129


def test_failed_calls_and_settings_that_it_cannot_follow_are_named(store, tmp_path):
    def load(**changes):
        (file := tmp_path / "config.json").write_text(
            json.dumps(CONFIGS["get"] | {"total": 70} | changes)
        )
        return run("bench", "load", file, "--server", store.grpc)

    assert ('"NOT_FOUND":70' in load().stdout, load().returncode) == (True, 1)
    assert "'rps'" in error_line(load(rps=5))
    assert "templates" in error_line(load(data={"id": "{{.UUID}}"}))
    assert "cannot call" in error_line(load(call="a.B/C"))
    assert "number" in error_line(load(total="many"))
