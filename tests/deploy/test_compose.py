import json
import os
import re
import subprocess

import pytest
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


def test_only_profiles_ask_for_a_gpu_and_ports_stay_on_loopback():
    found = services("--profile", "*")
    assert (
        found.keys() - services().keys()
        == {name for name in found if "deploy" in found[name]}
        == {"worker-gpu", "worker-vllm"}
    )
    assert {port["host_ip"] for service in found.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }
    stages = re.findall(r"^FROM \S+ AS (\S+)", (ROOT / "deploy/Dockerfile").read_text(), re.M)
    assert {service["build"]["target"] for service in found.values() if "build" in service} < set(
        stages
    )


def test_each_image_is_built_by_one_service_and_pulled_by_none():
    own = [s for s in services("--profile", "*").values() if s["image"].startswith("memshift")]
    assert sorted(s["image"] for s in own if "build" in s) == sorted({s["image"] for s in own})
    assert {service["pull_policy"] for service in own} == {"never"}


def test_its_commands_and_variables_run_the_tier(tier, postgres, tmp_path, notes):
    found, hosts, running = services(), Hosts(tmp_path), {}
    local = {"MEMSHIFT_DATA": str(tier.data), "MEMSHIFT_RECORDS": postgres.new_database()}
    for number, name in enumerate(["store", "worker"], 1):
        hosts.set(name, address := f"127.0.8.{number}")
        command = [part.replace("0.0.0.0", address) for part in found[name]["command"]]
        env = {key: local.get(key, value) for key, value in found[name]["environment"].items()}
        # A container has a loopback of its own.
        own = "127.0.0.1:0" if name == "worker" else None
        running[name] = tier.stack.enter_context(
            Server(*command, grpc=own, http=None, env=env | hosts.env)
        )
    eventually(lambda: http(running["worker"], "GET", "/healthz").ok)
    memory(running["store"], "put", "--id", "cat", notes[2])
    assert "Biscuit" in answer(
        chat(running["worker"], note(id="cat"), "What is the name of Ana's cat?", user="ana")
    )


@pytest.mark.parametrize(
    ("ends", "code", "stopped"),
    [("memshift", 1, ["vllm"]), ("vllm", 1, ["memshift"]), (None, 0, ["memshift", "vllm"])],
)
def test_the_vllm_images_two_programs_end_together(tmp_path, ends, code, stopped):
    log = tmp_path / "log"
    log.touch()
    for name in ["memshift", "vllm"]:
        (tmp_path / name).write_text(
            f"#!/bin/sh\ntrap 'sleep 0.2; echo {name} >>{log}; exit' TERM\n"
            f'echo {name} "$@" >>{log}\n'
            f"for _ in $(seq 600); do [ -e {tmp_path}/{name}.end ] && exit; sleep 0.05; done\n"
        )
        (tmp_path / name).chmod(0o755)
    command = [ROOT / "deploy/beside-vllm.sh", "inference", "--a", "--", "model", "--b"]
    with subprocess.Popen(command, env={"PATH": f"{tmp_path}:{os.defpath}"}) as both:
        started = {"memshift inference --a", "vllm serve model --b"}
        eventually(lambda: set(log.read_text().splitlines()) == started)
        (tmp_path / f"{ends}.end").touch() if ends else both.terminate()
    assert (both.returncode, log.read_text().splitlines()[2:]) == (code, stopped)
