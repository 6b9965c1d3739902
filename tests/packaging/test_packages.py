"""What `./run package` builds, and the repository's last commit, used from outside the checkout."""

import sys

import pytest
from support.clients import Reflected, answer, chat, note
from support.programs import ROOT, output

DIST = ROOT / "build/dist"


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    for pattern in "memshift_*.deb", "memshift-dev_*.deb":
        (package,) = DIST.glob(pattern)
        assert "Inst memshift" in output("apt-get", "install", "--simulate", "--reinstall", package)
        output("dpkg-deb", "--extract", package, root)
    return root / "usr"


@pytest.fixture
def server(unpacked, tier, monkeypatch, tmp_path):
    monkeypatch.setenv("MEMSHIFT_BUILD", str(unpacked))
    monkeypatch.chdir(tmp_path)
    return tier.start("serve")


def test_the_debian_package_answers_from_a_note(server, notes):
    Reflected(server).put("ana", "cat", notes[2])
    assert "Biscuit" in answer(
        chat(server, note(id="cat"), "What is the name of Ana's cat?", user="ana")
    )


@pytest.mark.parametrize("source", ["package", "git"])
def test_a_cmake_project_stores_and_finds_a_note(server, unpacked, source):
    place = (
        f"-DCMAKE_PREFIX_PATH={unpacked}"
        if source == "package"
        else f"-DMEMSHIFT_GIT_URL=file://{ROOT}"
    )
    output("cp", "-r", ROOT / "client/cpp/example", ".")
    output("cmake", "-GNinja", "-S", "example", "-B", "build", place)
    output("ninja", "-C", "build", "-j2")
    assert output("build/remember", server.grpc) == "Ana moved to Porto.\n"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_python_stores_a_note_and_chats(server, source):
    package = (
        next(DIST.glob("*.whl"))
        if source == "wheel"
        else f"git+file://{ROOT}#subdirectory=client/python"
    )
    output(sys.executable, "-m", "venv", "venv")
    output("venv/bin/pip", "install", package)
    script = f"""import memshift
client = memshift.Client("{server.grpc}", worker="{server.http}")
note = client.put("Ana has a cat called Biscuit. ", user="ana")
question = memshift.text_part("What is the name of Ana's cat?")
memory = {{"type": "text", "memory": {{"id": note.id}}}}
messages = [{{"role": "user", "content": [memory, question]}}]
print(client.chat(messages, user="ana", temperature=0, max_tokens=12))"""
    assert "Biscuit" in output("venv/bin/python", "-I", "-c", script)
