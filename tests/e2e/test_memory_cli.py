"""`memshift store` and `memshift memory` as whole processes."""

import json
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support.clients import Reflected, page
from support.memory_commands import memory, report, texts
from support.processes import Server, error_line, run

pytestmark = pytest.mark.usefixtures("both_records")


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


def test_conditions_filters_expiry_and_usage_have_flags(store: Server) -> None:
    etag = report(store, "put", "--id", "a", "--metadata", '{"n": 1}', "--ttl", "900", "tea")[
        "etag"
    ]
    memory(store, "put", "--id", "b", "more tea")
    assert "expire_time" in report(store, "get", "a")
    assert memory(store, "list", "--filter", '{"n": 1}').stdout == "a\ttea\n"
    assert len(report(store, "search", "tea", "--filter", '{"n": 1}')["hits"]) == 1
    assert memory(store, "usage").stdout == "2 notes, 18 bytes\n"
    assert "has changed" in error_line(memory(store, "put", "--id", "b", "--if-etag", etag, "x"))
    assert "has changed" in error_line(memory(store, "delete", "b", "--if-etag", etag))
    assert report(store, "delete", "a", "--if-etag", etag)["outcome"] == "deleted"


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
    with pytest.raises(grpc.RpcError, match="the server is stopping"):
        list(stream)
