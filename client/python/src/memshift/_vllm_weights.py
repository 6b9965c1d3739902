"""vLLM's `--load-format memshift`, with which it holds no second copy of a corrector's weights.

vLLM reads its checkpoint as usual, but into host memory where a parameter has the shape of one of
the corrector's matrices. One that then equals such a matrix, bit for bit, takes its memory. So no
model needs a table of names, and a corrector of another model changes no answer.
"""

import os
import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import grpc
import torch
from torch.nn.modules.module import register_module_parameter_registration_hook
from vllm.logger import init_logger
from vllm.model_executor.model_loader import DefaultModelLoader, register_model_loader

from memshift import _cuda_ipc
from memshift._errors import from_grpc
from memshift._rpc import Call, nothing
from memshift._vllm_rank import split_of
from memshift.vllm import connect

START_SECONDS = 1800  # that a corrector may take to load its model
BF16_BYTES = 2

_logger = init_logger("vllm.memshift")


class Loan:
    """The matrices of this rank. They last as long as the call that names them."""

    def __init__(self, config: Any) -> None:
        if config.kv_transfer_config is None:
            raise ValueError("--load-format memshift needs memshift's --kv-transfer-config")
        self._client = connect(config.kv_transfer_config)
        ask = Call("CorrectorService/LendWeights", {"split": split_of(config)}, nothing)
        end = time.monotonic() + START_SECONDS
        while True:
            self.call = ask.start(self._client._line(self._client._corrector), None)
            try:
                self.matrices = list(next(self.call).matrices)
                return
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.UNAVAILABLE or time.monotonic() > end:
                    raise from_grpc(error) from None
                _logger.info_once("waiting for the corrector's weights")
                time.sleep(0.5)

    def end_with_the_corrector(self) -> None:
        """CUDA promises nothing of memory whose owner has gone."""

        def watch() -> None:
            with suppress(grpc.RpcError):
                next(self.call, None)
            _logger.error("the corrector that holds this engine's weights has ended")
            os._exit(1)

        threading.Thread(target=watch, name="memshift", daemon=True).start()


class BorrowingLoader(DefaultModelLoader):  # type: ignore[misc]
    def __init__(self, load_config: Any) -> None:
        super().__init__(replace(load_config, load_format="auto"))
        self._loan: Loan | None = None
        self._on_host: list[tuple[torch.nn.Parameter, torch.device]] = []

    def get_external_weight_memory(self, vllm_config: Any) -> int:
        loan = Loan(vllm_config)
        loan.call.cancel()
        return sum(BF16_BYTES * matrix.rows * matrix.columns for matrix in loan.matrices)

    def create_model(self, vllm_config: Any, model_config: Any, prefix: str = "") -> Any:
        self._loan = Loan(vllm_config)
        shapes = {(matrix.rows, matrix.columns) for matrix in self._loan.matrices}

        def move(module: Any, name: str, parameter: torch.nn.Parameter) -> None:
            fits = parameter.dtype == torch.bfloat16 and tuple(parameter.shape) in shapes
            is_new = all(parameter is not known for known, _ in self._on_host)
            if fits and is_new and _cuda_ipc.can_open(parameter.device):
                self._on_host.append((parameter, parameter.device))
                parameter.data = torch.zeros_like(parameter.data, device="cpu")

        with register_module_parameter_registration_hook(move):
            return super().create_model(vllm_config, model_config, prefix)

    def load_weights(self, model: Any, model_config: Any) -> None:
        super().load_weights(model, model_config)
        if (loan := self._loan) is None:
            return
        lent = self._open(loan)
        borrowed = 0
        for parameter, device in self._on_host:
            own = parameter.data.to(device)
            same = (m for m in lent if m.device == device and torch.equal(m, own))
            parameter.data = next(same, own)
            borrowed += 0 if parameter.data_ptr() == own.data_ptr() else own.nbytes
        total = sum(parameter.nbytes for parameter in model.parameters())
        _logger.info("%.1f%% of the weights are the corrector's", 100 * borrowed / total)
        self._loan, self._on_host = None, []
        loan.end_with_the_corrector() if borrowed else loan.call.cancel()

    def _open(self, loan: Loan) -> list[torch.Tensor]:
        lent = []
        try:
            for matrix in loan.matrices if self._on_host else []:
                size = BF16_BYTES * matrix.rows * matrix.columns
                memory = _cuda_ipc.open_memory(matrix.cuda_ipc_handle, size, self._on_host[0][1])
                lent.append(memory.view(torch.bfloat16).view(matrix.rows, matrix.columns))
        except OSError as error:
            _logger.warning("the weights are held twice: %s", error)
        return lent


def register() -> None:
    """Each of vLLM's processes calls this as it starts."""
    register_model_loader("memshift")(BorrowingLoader)
