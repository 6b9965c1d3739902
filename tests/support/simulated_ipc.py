"""vLLM's plug-in for the tests: its CPU then opens the simulator's memory as a GPU opens CUDA's."""

import mmap
import os
import struct
from pathlib import Path


def open_memory(handle, size, device):
    import torch

    if Path(os.environ["SIMULATOR_REFUSAL"]).exists():
        raise OSError("the test refuses it")
    process, file, offset = struct.unpack_from("iiQ", handle)
    with open(f"/proc/{process}/fd/{file}", "r+b") as memory:
        return torch.frombuffer(mmap.mmap(memory.fileno(), size, offset=offset), dtype=torch.uint8)


def register():
    from memshift import _cuda_ipc

    _cuda_ipc.can_open = lambda device: True
    _cuda_ipc.open_memory = open_memory
    _cuda_ipc.close_memory = lambda memory: None


def install(folder):
    """Gives vLLM's variables. While `folder`/refusal exists, no memory opens."""
    (package := folder / "simulated_ipc-1.dist-info").mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: simulated_ipc\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[vllm.general_plugins]\nsimulated_ipc = simulated_ipc:register\n"
    )
    (folder / "simulated_ipc.py").symlink_to(__file__)
    return {"PYTHONPATH": str(folder), "SIMULATOR_REFUSAL": str(folder / "refusal")}
