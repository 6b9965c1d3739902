"""The memory API as JSON over HTTP, held to its OpenAPI file."""

import json
from pathlib import Path

import jsonschema
import pytest
from support.clients import http

OPENAPI = json.loads((Path(__file__).parents[2] / "docs/openapi.json").read_text())
ANA = {"owner": {"user": "ana"}}

pytestmark = pytest.mark.usefixtures("both_records")


def check(body, described):
    jsonschema.validate(body, OPENAPI | described["content"]["application/json"]["schema"])


def test_every_call_answers_as_the_file_says(store):
    assert http(store, "GET", "/v1/openapi.json").json() == OPENAPI
    called = set()

    def call(method, status=200, **body):
        called.add(path := f"/v1/memory/{method}")
        described = OPENAPI["paths"][path]["post"]
        check(body, described["requestBody"])
        response = http(store, "POST", path, json=body)
        assert response.status_code == status, response.text
        check(response.json(), described["responses"]["200" if status == 200 else "default"])
        return response.json()

    note = ANA | {"id": "a", "text": "tea\0東京", "metadata": '{"n":9007199254740993}'}
    stored = call("PutMemory", memory=note, request_id="r")["memory"]
    assert stored | note == stored == call("GetMemory", id="a", **ANA)["memory"]
    assert call("PutMemory", 409, memory=note, if_absent=True)["error"]["code"] == "already_exists"
    results = call("BatchPutMemories", memories=[ANA | {"text": "cat"}, ANA])["results"]
    assert [result["error_code"] for result in results] == [0, 3]
    assert call("BatchGetMemories", names=[ANA | {"id": "a"}])["memories"] == [stored]
    assert call("ListMemories", metadata_filter=note["metadata"], **ANA)["memories"] == [stored]
    assert call("SearchMemories", query="tea", **ANA)["hits"][0]["memory"] == stored
    call("DeleteMemory", id="a", **ANA)
    call("GetMemory", 404, id="a", **ANA)
    assert call("GetUsage") == {"notes": "1", "bytes": "3"}
    assert call("EraseOwner", **ANA)["notes"] == "1"
    call("SetEncodingContext", text="Invented")
    assert call("GetEncodingContext") == {"text": "Invented"}
    assert called == OPENAPI["paths"].keys()


def test_a_wrong_body_is_refused(store):
    lone = '{"memory": {"owner": {"user": "ana"}, "text": "\\ud83d"}}'
    broken = b'{"memory": {"owner": {"user": "ana"}, "text": "caf\xe9"}}'
    for body in "{", '{"memroy": {}}', "[" * 100_000, lone, broken:
        headers = {"Content-Type": "application/json"}
        assert (
            http(store, "POST", "/v1/memory/PutMemory", data=body, headers=headers).status_code
            == 400
        )
    assert http(store, "POST", "/v1/memory/GetUsage", data="{}").status_code == 400
    assert http(store, "POST", "/v1/memory/GetUsage", json={}).json()["notes"] == "0"
