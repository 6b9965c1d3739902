"""Each test runs twice: on a real model, and on a scripted one that is never wrong.

The packages are told nothing but the base URL and a key, and not to call their makers.
"""

import json
import os

import pytest
from servers import engines
from support.processes import Server
from support.real_templates import real_template
from support.scripted_engine import scripted_worker
from support.scripted_model import able_model

os.environ |= {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MEM0_TELEMETRY": "False",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
}
SERVED = "served"
REAL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"  # The smallest that calls a tool by itself.


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripted")
    with scripted_worker(folder, real_template("Qwen3-0.6B"), name=SERVED) as worker:
        worker.engine.script = lambda prompt: able_model(prompt, worker.engine.body)
        worker.is_scripted = True
        yield worker


def serve_real_model(folder, **config):
    """Its own settings make it greedy and brief, since a small model can run on for minutes."""
    source = engines.model_folder(os.environ.get("MEMSHIFT_TEST_MODEL", REAL_MODEL))
    settings = {
        "config.json": json.loads((source / "config.json").read_text()) | config,
        "generation_config.json": {"temperature": 0, "max_new_tokens": 128},
    }
    for file in source.iterdir():
        if file.name in settings:
            (folder / file.name).write_text(json.dumps(settings[file.name]))
        else:
            (folder / file.name).symlink_to(file)
    flags = ["--model", folder, "--data", folder / "data", "--served-model-name", SERVED]
    with Server("serve", *flags) as server:
        server.is_scripted = False
        yield server


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    yield from serve_real_model(tmp_path_factory.mktemp("real"))


@pytest.fixture
def stretched(tmp_path_factory):
    """The real model with twice its context."""
    scaling = {"rope_type": "yarn", "factor": 2}
    yield from serve_real_model(tmp_path_factory.mktemp("stretched"), rope_scaling=scaling)


@pytest.fixture(params=["scripted", pytest.param("real", marks=pytest.mark.slow)])
def server(request, monkeypatch, tmp_path):
    server = request.getfixturevalue(request.param)
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://{server.http}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://{server.http}")
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "unused")
    monkeypatch.setenv("MEM0_DIR", str(tmp_path))
    return server
