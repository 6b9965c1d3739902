"""The wheel with the server, on a new Debian system that has Python and nothing of ours."""

import os
import shutil
import sys

import pytest
from servers import engines
from support.processes import MODEL
from support.programs import ROOT, output

FIRST_TRY = """
import shutil, subprocess, memshift
assert not any(map(shutil.which, ["cc", "c++", "cmake"]))
flags = ["--model", "/model", "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
command = ["/venv/bin/memshift", "serve", *flags]
server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
try:
    grpc, http = (word.split("=")[1] for word in server.stdout.readline().split()[2:])
    client = memshift.Client(grpc, worker=http)
    client.put("Ana has a cat called Biscuit. ", user="ana")
    (hit,) = client.search("cats", user="ana")
    message = {"role": "user", "content": f"{hit.memory.text}What is the name of Ana's cat?"}
    print(client.chat([message], temperature=0, max_tokens=12))
finally:
    server.terminate()
    assert server.wait() == 0
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap and chroot need root")
def test_pip_gives_a_server_that_answers(tmp_path):
    root = tmp_path / "root"
    sources = output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Codename: bookworm")
    packages = ["--variant=minbase", "--include=python3-venv"]
    output("debootstrap", *packages, "bookworm", root, sources.split()[0])
    (wheel,) = (ROOT / "build/wheel").glob("*manylinux*.whl")
    output(sys.executable, "-m", "pip", "download", "--dest", root / "wheels", wheel)
    shutil.copytree(engines.model_folder(MODEL), root / "model")

    def inside(*command):
        mounts = 'mount --rbind /proc "$0/proc" && mount --rbind /dev "$0/dev"'
        enter = f'{mounts} && exec chroot "$0" env -i PATH=/usr/bin:/bin "$@"'
        return output("unshare", "--mount", "sh", "-c", enter, root, *command)

    inside("python3", "-m", "venv", "/venv")
    inside("/venv/bin/pip", "install", "--no-index", "--find-links", "/wheels", "memshift")
    assert "Biscuit" in inside("/venv/bin/python", "-c", FIRST_TRY)
