"""A corrector's GPU memory, as tensors of this process."""

import ctypes
from types import SimpleNamespace

import torch

HANDLE_BYTES = 64


def can_open(device: torch.device) -> bool:
    return device.type == "cuda" and torch.version.hip is None


def open_memory(handle: bytes, size: int, device: torch.device) -> torch.Tensor:
    """Its bytes, which stay mapped until `close_memory`. They may be on a peer of the device."""
    from cuda.bindings import runtime  # It comes with torch's builds for CUDA.

    name = runtime.cudaIpcMemHandle_t()
    ctypes.memmove(name.getPtr(), handle.ljust(HANDLE_BYTES), HANDLE_BYTES)
    runtime.cudaSetDevice(device.index)
    error, address = runtime.cudaIpcOpenMemHandle(name, runtime.cudaIpcMemLazyEnablePeerAccess)
    if error != runtime.cudaError_t.cudaSuccess:
        runtime.cudaGetLastError()
        raise OSError(f"cannot open the corrector's GPU memory: {error.name}")
    view = {"shape": (size,), "typestr": "|u1", "data": (int(address), False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=view))


def close_memory(memory: torch.Tensor) -> None:
    from cuda.bindings import runtime

    runtime.cudaIpcCloseMemHandle(memory.data_ptr())
