"""OpenTelemetry traces of the three roles."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import memshift
import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.clients import chat_body, eventually, http, note

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def with_base64_ids(fields):
    """OTLP's JSON spells ids in hexadecimal, and is otherwise Protobuf's."""
    return {
        name: base64.b64encode(bytes.fromhex(value)).decode() if name.endswith("Id") else value
        for name, value in fields.items()
    }


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        if (self.path, self.headers["Content-Type"]) != ("/v1/traces", "application/json"):
            self.send_error(404)
            return
        body = self.rfile.read(int(self.headers["Content-Length"]))
        fields = json.loads(body, object_hook=with_base64_ids)
        self.server.bodies += body
        for resource in json_format.ParseDict(fields, ExportTraceServiceRequest()).resource_spans:
            role = resource.resource.attributes[0].value.string_value.removeprefix("memshift-")
            self.server.spans += [(role, span) for span in resource.scope_spans[0].spans]
        self.send_response(200)
        self.end_headers()


@pytest.fixture
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        server.bodies, server.spans = b"", []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_one_trace_joins_the_roles_and_has_no_text(collector, tier, tiny):
    flag = ["--otlp-endpoint", f"http://127.0.0.1:{collector.server_port}"]
    store = tier.start("store", *flag)
    corrector = tier.start(
        "corrector", "--store", store.grpc, "--random-weights", *flag, model=tiny
    )
    worker = tier.worker(corrector, "--random-weights", *flag, model=tiny)
    memshift.Client(store.grpc).put("Marzipan is sweet.", user="zelda", id="nougat")

    def ask(parent, name="nougat"):
        body = chat_body(note(id=name), "Toffee?", user="zelda")
        return http(
            worker, "POST", "/v1/chat/completions", json=body, headers={"traceparent": parent}
        )

    assert ask(f"00-{'1' * 32}-{PARENT}-00").ok
    assert ask("00-Toffee-01", name="fudge").status_code == 404
    usage = ask(f"00-{TRACE}-{PARENT}-01").json()["usage"]
    for server in worker, corrector, store:
        server.stop()

    spans = {
        s.span_id: (f"{role} {s.name}", s)
        for role, s in collector.spans
        if s.trace_id.hex() == TRACE
    }
    parents = {
        (name, spans.get(s.parent_span_id, [s.parent_span_id.hex()])[0])
        for name, s in spans.values()
    }
    assert (
        parents
        >= {
            "worker Chat": PARENT,
            "worker decode": "worker Chat",
            "corrector Prefill": "worker Chat",
            "corrector plan": "corrector Prefill",
            "corrector compute": "corrector Prefill",
            "store BatchGetMemories": "corrector plan",
        }.items()
    )
    counts = {a.key: a.value.int_value for _, s in spans.values() for a in s.attributes}
    assert counts["gen_ai.usage.input_tokens"] == usage["prompt_tokens"]
    (failed,) = (s for role, s in collector.spans if role == "worker" and not s.parent_span_id)
    assert failed.status.message == "NOT_FOUND"
    for secret in "Marzipan", "zelda", "nougat", "Toffee", "fudge", "1" * 32:
        assert secret.encode() not in collector.bodies


def test_a_collector_that_refuses_costs_only_a_warning(collector, tier, tiny):
    endpoint = f"http://127.0.0.1:{collector.server_port}/elsewhere"
    server = tier.start("serve", "--random-weights", "--otlp-endpoint", endpoint, model=tiny)
    assert http(server, "POST", "/v1/chat/completions", json=chat_body("Hello")).ok
    eventually(lambda: "traces are being lost" in server.log())
