from typing import Any

from memshift._retries import Attempts
from memshift._rpc import Call


class BaseClient:
    def __init__(
        self,
        server: str = "127.0.0.1:7470",
        *,
        corrector: str | None = None,
        worker: str = "127.0.0.1:7480",
        timeout: float = 30,
        model_timeout: float = 600,
        retries: int = 4,
    ) -> None:
        """`server` is HOST:PORT of the store, and of the corrector unless that is named.

        A call of the store ends within `timeout` seconds, and any other within `model_timeout`,
        its retries included.
        """
        self._store = server
        self._corrector = corrector or server
        self._worker = worker
        self._timeout = timeout
        self._model_timeout = model_timeout
        self._retries = retries
        self._connect()

    def _connect(self) -> None:
        raise NotImplementedError

    def _target(self, call: Call[Any]) -> str:
        return self._store if call.is_for_store else self._corrector

    def _attempts(self, call: Call[Any] | None = None) -> Attempts:
        quick = call is not None and call.is_for_store
        return Attempts(self._retries, self._timeout if quick else self._model_timeout)
