"""Keys, roles, limits and TLS, with the three roles apart and together."""

import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import memshift
import pytest
import requests
import trustme
from memshift import Prompt, memory_part
from memshift._kv import offer
from support.clients import Reflected, eventually, http, metric, post_chat
from support.processes import error_line, run

HELLO = [{"role": "user", "content": "Hello"}]


def add_key(file, role, tenant=""):
    return run("key", "add", "--keys", file, "--role", role, "--tenant", tenant).stdout.strip()


@pytest.fixture
def keys(tmp_path):
    file = tmp_path / "keys.json"
    owners = {
        "ab": ("write", "ab"),
        "a": ("write", "a"),
        "reader": ("read", "a"),
        "service": ("service",),
    }
    return SimpleNamespace(file=file, **{name: add_key(file, *o) for name, o in owners.items()})


def edit(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


def code_of(call, *args, **kwargs):
    try:
        call(*args, **kwargs)
    except memshift.MemshiftError as error:
        return error.code
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def test_a_tenant_puts_off_its_encoding_for_so_many_answers_only(tier, keys):
    server = tier.start("serve", "--keys", keys.file)
    a, ab = (memshift.Client(server.grpc, api_key=key) for key in (keys.a, keys.ab))
    prompt = {"segments": {"parts": [{"tokens": {"ids": [5]}}]}}
    costs = {"prefill": [{"amount": 8, "seconds": 0}], "load": [{"amount": 8, "seconds": 9}]}
    call = offer({"prompt": prompt, "engine": costs, "reports_answer": True})
    endings = [a._run(call).ending for _ in range(257)]
    assert all(endings[:-1]) and not endings[-1]
    assert ab._run(call).ending
    a._run(endings[0])
    assert a._run(call).ending


def test_two_tenants_with_the_same_text_share_nothing(tier, keys, notes):
    flags = ["--keys", keys.file, "--api-key", keys.service]
    store = tier.start("store", *flags)
    corrector = tier.start("corrector", "--store", store.grpc, *flags)
    worker = tier.worker(corrector, *flags)
    a, ab = (
        memshift.Client(store.grpc, corrector=corrector.grpc, worker=worker.http, api_key=key)
        for key in (keys.a, keys.ab)
    )

    def ask(client, **options):
        message = {"role": "user", "content": [*map(memory_part, notes)]}
        reply = client.chat(
            [message], user="bc", max_tokens=1, memshift={"recompute": 0.1} | options
        )
        return reply["memshift"]

    note = a.put(notes[0], user="bc", id="c", encode=False)
    a.warm(notes, user="bc")
    assert ask(a)["chunk_hits"] == len(notes)
    assert ask(a, mode="exact", session="s")["exact_tokens"] > 0
    other = ask(ab, session="s")
    assert (other["chunk_hits"], other["exact_tokens"], other["session_tokens"]) == (0, 0, 0)
    assert not ab.plan(Prompt([{"role": "user", "content": notes[0]}], user="bc")).memories
    assert code_of(ab.get, "c", user="bc") == code_of(ab.delete, "c", user="bc") == "NOT_FOUND"
    assert (ab.search("Porto", user="bc"), list(ab.list(user="bc")), ab.usage().notes) == (
        [],
        [],
        0,
    )
    assert code_of(ab.prefill, a.stage(Prompt(HELLO))) == "NOT_FOUND"
    stored = [{"role": "user", "content": [{"type": "text", "memory": {"id": "c"}}]}]
    assert code_of(ab.chat, stored, user="bc") == "NOT_FOUND"
    assert a.chat(stored, user="bc", max_tokens=1)["usage"]["prompt_tokens"] > 40
    assert a.get("c", user="bc") == note
    eventually(lambda: metric(store, "store_chunks") == 2 * len(notes))
    assert (
        post_chat(worker, "Hello").status_code
        == http(worker, "GET", "/v1/models").status_code
        == 401
    )
    a.set_encoding_context("Bo likes rain.\nBo has a dog.\n")
    eventually(lambda: a.warm(notes, user="bc") > 0)
    assert ab.warm(notes, user="bc") == a.warm(notes, user="bc") == 0
    everything = keys.file.read_text() + store.log() + corrector.log() + worker.log()
    assert not any(secret in everything for secret in (keys.a, keys.service, "Porto"))


def test_every_call_is_guarded_by_its_role(tier, keys):
    server = tier.start("serve", "--keys", keys.file)
    writes = {
        "PutMemory",
        "BatchPutMemories",
        "DeleteMemory",
        "EraseOwner",
        "SetEncodingContext",
        "Warm",
        "DeleteSession",
    }
    callers = [
        Reflected(server, ("authorization", f"Bearer {k}"))
        for k in ("x", keys.reader, keys.a, keys.service)
    ]

    def code(api, service, method):
        call, request = api.method(service, method.name)
        reply = call.future if not method.server_streaming else call
        started = reply(iter([]) if method.client_streaming else request(), metadata=api.metadata)
        return code_of(lambda: next(started, None) if method.server_streaming else started.result())

    for service in (
        f"{name}Service" for name in ("Memory", "Chunk", "Backup", "Corrector", "Session")
    ):
        for method in callers[0].pool.FindServiceByName(f"memshift.v1.{service}").methods:
            least = (
                3
                if service in ("ChunkService", "BackupService")
                or method.name in ("KeepAnswer", "LendWeights")
                else 2
                if method.name in writes
                else 1
            )
            codes = [code(api, service, method) for api in callers]
            assert codes[:least] == ["UNAUTHENTICATED", *["PERMISSION_DENIED"] * 2][:least], (
                method.name
            )
            assert not {"UNAUTHENTICATED", "PERMISSION_DENIED"} & set(codes[least:]), method.name

    callers[2].put("ana", "home", "Porto", skip_encoding=True)
    for key, expected in (keys.service, "OK"), (keys.ab, "PERMISSION_DENIED"):
        api = Reflected(server, ("authorization", f"Bearer {key}"), ("memshift-tenant-bin", b"a"))
        assert (
            code_of(api.call, "MemoryService", "GetMemory", owner={"user": "ana"}, id="home")
            == expected
        )


def test_keys_change_without_a_restart_and_a_broken_file_changes_nothing(tier, keys):
    store = tier.start("store", "--keys", keys.file)
    old, new = (
        memshift.Client(store.grpc, api_key=k) for k in (keys.ab, add_key(keys.file, "read", "c"))
    )
    eventually(lambda: code_of(new.usage) == "OK")
    edit(keys.file, lambda file: file["keys"].pop(0))
    eventually(lambda: code_of(old.usage) == "UNAUTHENTICATED")
    keys.file.write_text("{")
    eventually(lambda: "keeping the earlier keys" in store.log())
    assert (code_of(new.usage), code_of(old.usage)) == ("OK", "UNAUTHENTICATED")
    assert "malformed" in error_line(run("store", "--keys", keys.file))


@pytest.mark.usefixtures("both_records")
def test_a_quota_and_a_rate_hold_for_their_tenant_alone(tier, keys):
    limits = {"a": {"quota_bytes": 1000}, "ab": {"requests_per_second": 0.01}}
    edit(keys.file, lambda file: file.update(tenants=limits))
    store = tier.start("store", "--keys", keys.file)
    a, ab = (memshift.Client(store.grpc, api_key=key, retries=0) for key in (keys.a, keys.ab))
    with ThreadPoolExecutor(8) as pool:
        codes = set(pool.map(lambda i: code_of(a.put, "x" * 100, user="u", id=str(i)), range(30)))
    assert codes == {"OK", "RESOURCE_EXHAUSTED"}
    assert 0 < a.usage().bytes <= 1000
    assert code_of(a.put, "x" * 1000, user="u") == "RESOURCE_EXHAUSTED"
    a.put("x", user="u", id=next(a.list(user="u")).id)
    ab.put("x" * 2000, user="u")
    assert code_of(ab.usage) == "RESOURCE_EXHAUSTED"
    refused = http(
        store,
        "POST",
        "/v1/memory/GetUsage",
        json={},
        headers={"Authorization": f"Bearer {keys.ab}"},
    )
    assert (refused.status_code, 0 < int(refused.headers["Retry-After"]) <= 100) == (429, True)


def test_only_a_flag_opens_a_server_without_keys(store):
    for role, flag in ("store", "--grpc"), ("store", "--http"), ("worker", "--http"):
        assert "--allow-no-keys" in error_line(run(role, flag, "0.0.0.0:0"))
    named = Reflected(store, ("memshift-tenant-bin", b"a"))
    assert code_of(named.call, "MemoryService", "GetUsage") == "PERMISSION_DENIED"


def test_a_chat_past_the_limit_is_refused_with_a_hint(tier):
    server = tier.start("serve", "--max-requests", "1")
    with post_chat(server, "Count.", stream=True, logit_bias={"260": 100}, max_tokens=4000):
        refused = post_chat(server, "Hello")
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    eventually(lambda: post_chat(server, "Hello").status_code == 200)


def test_tls_guards_both_ports_and_services_need_certificates(tier, keys, tmp_path):
    authority, stranger = trustme.CA(), trustme.CA()
    ca, own, other = (tmp_path / f"{name}.pem" for name in ("ca", "own", "other"))
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    stranger.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(other)
    flags = ["--keys", keys.file, "--tls-ca", ca, "--tls-cert", own, "--tls-key", own]
    server = tier.start("serve", *flags)
    worker = tier.worker(server, *flags, "--api-key", keys.service)

    def client(key, **tls):
        return memshift.Client(server.grpc, worker=worker.http, api_key=key, retries=0, **tls)

    tenant = client(keys.a, tls_ca=ca)
    note = tenant.put("Ana lives in Porto.", user="ana", id="home")
    message = {"role": "user", "content": [{"type": "text", "memory": {"id": note.id}}]}
    assert tenant.chat([message], user="ana", max_tokens=1)["choices"]
    assert code_of(client(keys.a).usage) == code_of(client(keys.a).chat, HELLO) == "UNAVAILABLE"
    assert code_of(client(keys.service, tls_ca=ca).usage) == "PERMISSION_DENIED"
    assert code_of(client(keys.service, tls_ca=ca, tls_cert=other, tls_key=other).usage) != "OK"
    assert code_of(client(keys.service, tls_ca=ca, tls_cert=own, tls_key=own).usage) == "OK"
    url, bearer = f"https://{server.http}/v1/memory/GetUsage", {"Authorization": f"Bearer {keys.a}"}
    assert requests.post(url, json={}, headers=bearer, verify=ca, timeout=60).json()["notes"] == "1"
    command = ["--server", server.grpc, "--user", "ana", "--api-key", keys.a, "--tls-ca", ca]
    assert run("memory", "get", "home", *command).stdout == "Ana lives in Porto.\n"
    assert run("chat", "Where does Ana live?", "--worker", server.http, *command).returncode == 0
