import json
from contextlib import AbstractContextManager
from pathlib import Path

from huggingface_hub import snapshot_download

from servers.process import Running, free_port, run_server

ROOT = Path(__file__).parents[2]
BINARY = ROOT / "build/bin/memshift"
NATIVE_LLAMA = ROOT / ".tools/llama-native/bin/llama-server"
VLLM = ROOT / ".tools/vllm/bin/vllm"


def model_folder(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    return Path(snapshot_download(model, allow_patterns=["*.json", "*.jinja", "*.safetensors"]))


def memshift(role: str, *flags: object, binary: Path = BINARY) -> AbstractContextManager[Running]:
    port = free_port()
    command = [binary, role, "--http", f"127.0.0.1:{port}", *flags]
    return run_server(command, port, "/healthz")


def vllm(
    model: str, corrector: str | None, *flags: object, **variables: str
) -> AbstractContextManager[Running]:
    """On the CPU, and with our connector if there is a corrector."""
    connector = {
        "kv_connector": "MemshiftConnector",
        "kv_connector_module_path": "memshift.vllm",
        "kv_role": "kv_consumer",
        "kv_load_failure_policy": "recompute",
        "kv_connector_extra_config": {"corrector": corrector},
    }
    port = free_port()
    command = [VLLM, "serve", model_folder(model), "--host", "127.0.0.1", "--port", port]
    command += ["--enable-prompt-tokens-details", *flags]
    command += ["--kv-transfer-config", json.dumps(connector)] if corrector else []
    env = {
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # Else it keeps one core from its own threads.
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    return run_server(command, port, "/health", env | variables)


def llama_server(
    gguf: Path, slots: Path, *flags: object, port: int = 0, native: bool = False
) -> AbstractContextManager[Running]:
    port = port or free_port()
    program = NATIVE_LLAMA if native else "llama-server"
    command = [program, "-m", gguf, "--host", "127.0.0.1", "--port", port, "--offline"]
    return run_server([*command, "--slot-save-path", slots, *flags], port, "/health")
