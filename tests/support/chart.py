"""Renders the Helm chart, and runs its pods as processes on loopback addresses."""

import json

import yaml
from support.hosts import Hosts
from support.processes import Server
from support.programs import ROOT, output

CHART = ROOT / "deploy/helm/memshift"


def render(values, namespace="default"):
    text = output(
        "helm",
        "template",
        "tier",
        CHART,
        "-n",
        namespace,
        "--values",
        "-",
        input=json.dumps(values),
    )
    return list(filter(None, yaml.safe_load_all(text)))


def of_kind(objects, *kinds):
    return [item for item in objects if item["kind"] in kinds]


class Cluster:
    """Each pod gets an address of its own in place of 0.0.0.0, and folders for its volumes."""

    def __init__(self, stack, folder, objects, secrets):
        self.stack, self.folder, self.hosts, self.pods = stack, folder, Hosts(folder), {}
        self.services = of_kind(objects, "Service")
        self.secrets = secrets
        pods = [
            workload["spec"]["template"]
            for workload in of_kind(objects, "StatefulSet") + of_kind(objects, "Deployment")
            for _ in range(workload["spec"]["replicas"])
        ]
        placed = {f"127.0.7.{number}": pod for number, pod in enumerate(pods, 1)}
        for service in self.services:
            selector = service["spec"]["selector"].items()
            chosen = [
                a for a, pod in placed.items() if selector <= pod["metadata"]["labels"].items()
            ]
            self.hosts.set(service["metadata"]["name"], *chosen)
        for address, pod in placed.items():
            (container,) = pod["spec"]["containers"]
            self.pods[address] = self.start(address, pod["spec"], container), container

    def start(self, address, pod, container):
        root = self.folder / address
        secrets = {v["name"]: v["secret"]["secretName"] for v in pod["volumes"] if "secret" in v}
        paths = [mount["mountPath"] for mount in container["volumeMounts"]]
        for mount in container["volumeMounts"]:
            (folder := root / mount["mountPath"][1:]).mkdir(parents=True)
            for name, text in (
                self.secrets[secrets[mount["name"]]].items() if mount["name"] in secrets else ()
            ):
                (folder / name).write_text(text)

        def local(text):
            name, equals, value = text.rpartition("=")
            if value.startswith(tuple(set(paths) - {"/tmp"})):
                return f"{name}{equals}{root}{value}"
            return text.replace("0.0.0.0", address)

        def value(variable):
            if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
                return self.secrets[reference["name"]][reference["key"]]
            return local(variable["value"])

        env = self.hosts.env | {variable["name"]: value(variable) for variable in container["env"]}
        return self.stack.enter_context(
            Server(*map(local, container["args"]), grpc=None, http=None, env=env)
        )

    def address(self, service, port):
        """Of one of its pods."""
        (found,) = (item for item in self.services if item["metadata"]["name"] == service)
        (number,) = (item["port"] for item in found["spec"]["ports"] if item["name"] == port)
        return f"{self.hosts.names[service][-1]}:{number}"
