import json
import os
import re

from servers.engines import model_folder
from support.clients import answer, chat, eventually, http, note
from support.hosts import Hosts
from support.memory_commands import memory
from support.processes import MODEL, Server
from support.programs import ROOT, output


def services(*flags):
    env = {"PATH": os.environ["PATH"], "MEMSHIFT_MODEL": str(model_folder(MODEL))}
    text = output("docker-compose", *flags, "config", "--format", "json", cwd=ROOT, env=env)
    return json.loads(text)["services"]


def test_only_the_gpu_profile_asks_for_a_gpu_and_ports_stay_on_loopback():
    found = services("--profile", "gpu")
    assert (
        found.keys() - services().keys()
        == {name for name in found if "deploy" in found[name]}
        == {"corrector-gpu", "worker-gpu"}
    )
    assert {port["host_ip"] for service in found.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }
    stages = re.findall(r"^FROM \S+ AS (\S+)", (ROOT / "deploy/Dockerfile").read_text(), re.M)
    assert {service["build"]["target"] for service in found.values() if "build" in service} < set(
        stages
    )


def test_each_image_is_built_by_one_service_and_pulled_by_none():
    own = [s for s in services("--profile", "gpu").values() if s["image"].startswith("memshift")]
    assert sorted(s["image"] for s in own if "build" in s) == sorted({s["image"] for s in own})
    assert {service["pull_policy"] for service in own} == {"never"}


def test_its_commands_and_variables_run_the_tier(tier, postgres, tmp_path, notes):
    found, hosts, running = services(), Hosts(tmp_path), {}
    local = {"MEMSHIFT_DATA": str(tier.data), "MEMSHIFT_RECORDS": postgres.new_database()}
    for number, name in enumerate(["store", "corrector", "worker"], 1):
        hosts.set(name, address := f"127.0.8.{number}")
        command = [part.replace("0.0.0.0", address) for part in found[name]["command"]]
        env = {key: local.get(key, value) for key, value in found[name]["environment"].items()}
        # A container has a loopback of its own.
        own = None if any("--http" in part for part in command) else "127.0.0.1:0"
        running[name] = tier.stack.enter_context(
            Server(*command, grpc=None, http=own, env=env | hosts.env)
        )
    eventually(lambda: http(running["worker"], "GET", "/healthz").ok)
    memory(running["store"], "put", "--id", "cat", notes[2])
    assert "Biscuit" in answer(
        chat(running["worker"], note(id="cat"), "What is the name of Ana's cat?", user="ana")
    )
