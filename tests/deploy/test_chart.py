"""The Helm chart, as far as it can be checked without a container engine."""

import base64
import itertools
import json
import os
import re
import ssl
import subprocess

import httpx
import memshift
import pytest
import trustme
import yaml
from servers.engines import model_folder
from servers.process import free_port
from support.chart import CHART, Cluster, of_kind, render
from support.clients import chat_body, eventually, note
from support.processes import MODEL, binary
from support.programs import output, program

SCALED = {"autoscaling": {"enabled": True}}
EVERYTHING = {
    "recordsSecret": "records",
    "tlsSecret": "tls",
    "keysSecret": "keys",
    "modelCache": {"existingClaim": "models", "tokenSecret": "hub"},
    "store": {"replicas": 3, "storageClass": "fast"},
    "corrector": SCALED | {"gpus": 2},
    "worker": SCALED,
    "monitoring": {"enabled": True},
}
VLLM = {"worker": {"engine": "vllm", "vllmArgs": ["--max-model-len=4096"]}, "tlsSecret": "tls"}


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    client, peer, port = (f"http://127.0.0.1:{free_port()}" for _ in range(3))
    trustme.CA().private_key_pem.write_to_path(key := folder / "key")
    (folder / "tokens").write_text("token,admin,1,system:masters\n")
    etcd = [program("etcd"), f"--data-dir={folder}/etcd", f"--listen-peer-urls={peer}"]
    etcd += [f"--listen-client-urls={client}", f"--advertise-client-urls={client}"]
    api = [program("kube-apiserver"), f"--etcd-servers={client}", f"--cert-dir={folder}"]
    api += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"]
    api += [f"--secure-port={port.split(':')[-1]}", "--endpoint-reconciler-type=none"]
    api += ["--authorization-mode=RBAC"]
    api += [f"--token-auth-file={folder}/tokens", "--service-account-issuer=test"]
    api += [f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"]
    command = [program("kubectl"), f"--server={port.replace('http', 'https')}", "--token=token"]
    command += ["--insecure-skip-tls-verify", "--kubeconfig=/dev/null", f"--cache-dir={folder}"]
    servers = [subprocess.Popen(server, stderr=subprocess.DEVNULL) for server in (etcd, api)]

    def call(*arguments, objects=()):
        text = yaml.safe_dump_all(objects)
        return subprocess.run([*command, *arguments], input=text, capture_output=True, text=True)

    call.url, call.certificate = port.replace("http", "https"), folder / "apiserver.crt"
    try:
        label = "pod-security.kubernetes.io/warn=restricted"
        eventually(lambda: call("label", "namespace", "default", label).returncode == 0)
        yield call
    finally:
        for server in servers:
            server.kill()
            server.wait()


def make_keys(kubectl, namespace, folder):
    """Runs the chart's job under its own account, and gives the secret."""
    objects = render({}, namespace)
    kubectl("create", "namespace", namespace)
    kubectl(
        "-n",
        namespace,
        "apply",
        "-f",
        "-",
        objects=of_kind(objects, "ServiceAccount", "Role", "RoleBinding"),
    )
    pod = of_kind(objects, "Job")[0]["spec"]["template"]["spec"]
    (folder / "token").write_text(
        kubectl("-n", namespace, "create", "token", pod["serviceAccountName"]).stdout
    )
    (folder / "namespace").write_text(namespace)
    (folder / "ca.crt").write_text(kubectl.certificate.read_text())
    (container,) = pod["containers"]
    env = {variable["name"]: variable["value"] for variable in container["env"]}
    env |= {
        "API": kubectl.url,
        "ACCOUNT": folder,
        "TMPDIR": folder,
        "PATH": f"{binary().parent}:{os.defpath}",
    }
    eventually(lambda: subprocess.run(container["command"], env=env).returncode == 0)
    return json.loads(kubectl("-n", namespace, "get", "secret", env["SECRET"], "-o", "json").stdout)


def test_every_render_is_the_same_and_the_job_keeps_the_keys_that_it_finds(kubectl, tmp_path):
    assert render({}) == render({})
    first = make_keys(kubectl, "stable", tmp_path)
    kubectl("-n", "stable", "annotate", "secret", "--all", "helm.sh/resource-policy-")
    second = make_keys(kubectl, "stable", tmp_path)
    assert first["data"].keys() == {"keys.json", "service-key", "write-key"}
    assert second["data"] == first["data"]
    assert second["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"


@pytest.mark.parametrize("values", [{}, EVERYTHING, VLLM], ids=["defaults", "everything", "vllm"])
def test_it_lints_and_an_api_server_takes_it_as_restricted_pods(kubectl, values, tmp_path):
    (file := tmp_path / "values.json").write_text(json.dumps(values))
    output("helm", "lint", "--strict", CHART, "--values", file)
    objects = [item for item in render(values) if "coreos" not in item["apiVersion"]]
    apply = ["apply", "--dry-run=server", "--warnings-as-errors", "-f", "-"]
    result = kubectl(*apply, objects=objects)
    assert (result.returncode, result.stdout.count("created")) == (0, len(objects)), result.stderr
    of_kind(objects, "StatefulSet")[0]["spec"]["replica"] = 1
    assert "unknown field" in kubectl(*apply, objects=objects).stderr


def test_by_default_one_container_with_one_gpu_repairs_and_answers():
    def gpus(values):
        pods = (item["spec"]["template"]["spec"] for item in of_kind(render(values), "Deployment"))
        return [
            {
                c["name"]: c["resources"].get("limits", {}).get("nvidia.com/gpu")
                for c in pod["containers"]
            }
            for pod in pods
        ]

    assert gpus({}) == gpus(VLLM) == [{"corrector": 1}]
    for own_pods in [{"replicas": 1}, SCALED]:
        assert gpus({"worker": own_pods}) == [{"corrector": 1}, {"worker": 1}]
    (pod,) = of_kind(render(VLLM), "Deployment")
    arguments = pod["spec"]["template"]["spec"]["containers"][0]["args"]
    cut = arguments.index("--")
    assert {"inference", "--engine=vllm"} <= set(arguments[:cut])
    assert {"--load-format=memshift", "--max-model-len=4096"} <= set(arguments[cut:])


@pytest.mark.parametrize(
    ("values", "message"),
    [({"store": {"replicas": 2}}, "needs PostgreSQL"), ({"worker": {"engin": "vllm"}}, "engin")],
)
def test_wrong_values_are_refused(values, message):
    with pytest.raises(AssertionError, match=message):
        render(values)


@pytest.mark.parametrize("workers", [0, 1])
def test_its_pods_answer_over_tls_and_export_all_that_the_dashboard_and_alerts_name(
    tier, postgres, kubectl, tmp_path, notes, workers
):
    two = {"replicas": 2, "gpus": 0}
    values = {"model": str(model_folder(MODEL)), "recordsSecret": "records", "tlsSecret": "tls"}
    values |= {"store": {"replicas": 2}, "corrector": two}
    values |= {"worker": {"gpus": 0, "replicas": workers}}
    objects = render(values | {"env": {"MEMSHIFT_AUDIT_RATE": "1", "MEMSHIFT_KV_POOL": "64MiB"}})
    names = [service["metadata"]["name"] for service in of_kind(objects, "Service")]
    authority = trustme.CA()
    own = authority.issue_cert(*names, *(f"127.0.7.{number}" for number in (2, 4, 5)))
    pems = {
        "ca.crt": authority.cert_pem,
        "tls.crt": own.cert_chain_pems[0],
        "tls.key": own.private_key_pem,
    }
    secrets = {"tls": {name: pem.bytes().decode() for name, pem in pems.items()}}
    made = make_keys(kubectl, f"pods-{workers}", tmp_path)["data"]
    secrets["tier-memshift-keys"] = {k: base64.b64decode(v).decode() for k, v in made.items()}
    cluster = Cluster(
        tier.stack, tmp_path, objects, secrets | {"records": {"url": postgres.new_database()}}
    )
    authority.cert_pem.write_to_path(tmp_path / "ca")
    trust = ssl.create_default_context(cafile=tmp_path / "ca")
    trust.check_hostname = False  # As for a kubelet's probes.
    web = httpx.Client(verify=trust, trust_env=False, timeout=120)

    def pages(path=None, kind="readinessProbe"):
        for address, (_, container) in cluster.pods.items():
            probe = container[kind]["httpGet"]
            yield web.get(f"{probe['scheme']}://{address}:{probe['port']}{path or probe['path']}")

    eventually(lambda: all(page.is_success for page in pages()))
    assert {page.text for page in pages(kind="livenessProbe")} == {"alive\n"}
    key = cluster.secrets["tier-memshift-keys"]["write-key"]
    with memshift.Client(
        cluster.address("tier-memshift-memory", "grpc"), api_key=key, tls_ca=tmp_path / "ca"
    ) as client:
        parts = [note(id=client.put(text, user="ana", encode=False).id) for text in notes]
    url = f"https://{cluster.address('tier-memshift-chat', 'http')}/v1/chat/completions"
    question = "What is the name of Ana's cat?"
    body = chat_body("Notes:\n", *parts, question, user="ana", memshift={"recompute": 0.3})
    assert web.post(url, json=body).status_code == 401

    lists = itertools.count()

    def ask():
        reply = web.post(url, json=body, headers={"Authorization": f"Bearer {key}"}).json()
        assert "Biscuit" in reply["choices"][0]["message"]["content"]
        body["messages"][0]["content"][0]["text"] = (
            f"List {next(lists)}:\n"  # Past cached prefixes.
        )
        return reply["memshift"]["chunk_hits"] == 4

    eventually(ask)
    sources = [*(CHART / "monitoring").iterdir(), CHART / "templates/deployments.yaml"]
    wanted = set(re.findall(r"memshift_\w+", "".join(file.read_text() for file in sources)))
    assert len(wanted) > 20
    eventually(
        lambda: wanted <= set(re.findall(r"^\w+", "".join(p.text for p in pages("/metrics")), re.M))
    )
    for page in pages("/metrics"):
        output("promtool", "check", "metrics", input=page.text)


def test_promtool_takes_the_alerts_and_the_dashboards_queries(tmp_path):
    objects = render({"monitoring": {"enabled": True}})
    rules = of_kind(objects, "PrometheusRule")[0]["spec"]
    (tmp_path / "alerts").write_text(json.dumps(rules))
    panels = json.loads(of_kind(objects, "ConfigMap")[0]["data"]["memshift.json"])["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    records = [{"record": f"q{index}", "expr": query} for index, query in enumerate(queries)]
    (tmp_path / "queries").write_text(json.dumps({"groups": [{"name": "a", "rules": records}]}))
    output("promtool", "check", "rules", tmp_path / "alerts", tmp_path / "queries")

    def firing(failures):
        series = 'memshift_worker_requests_total{code="%s"}'
        inputs = [
            {"series": series % code, "values": f"0+{rate}x20"}
            for code, rate in (("OK", 100), ("UNAVAILABLE", failures))
        ]
        found = [{"labels": "{}", "value": 1}] if failures > 2 else []
        query = {
            "expr": 'count(ALERTS{alertstate="firing"})',
            "eval_time": "15m",
            "exp_samples": found,
        }
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [query]}

    (tmp_path / "cases").write_text(
        json.dumps({"rule_files": ["alerts"], "tests": [firing(1), firing(5)]})
    )
    output("promtool", "test", "rules", tmp_path / "cases")
