import ssl
from pathlib import Path
from typing import Any

import grpc

from memshift._retries import Attempts
from memshift._rpc import CHANNEL_OPTIONS, Call


class BaseClient:
    def __init__(
        self,
        server: str = "127.0.0.1:7470",
        *,
        corrector: str | None = None,
        worker: str = "127.0.0.1:7480",
        api_key: str | None = None,
        tls_ca: str | Path | None = None,
        tls_cert: str | Path | None = None,
        tls_key: str | Path | None = None,
        timeout: float = 30,
        model_timeout: float = 600,
        retries: int = 4,
    ) -> None:
        """`server` is HOST:PORT of the store, and of the corrector unless that is named.

        A call of the store ends within `timeout` seconds, and an erasure or any other call within
        `model_timeout`, its retries included.

        `tls_ca` turns TLS on; it and the next two are paths of PEM files.
        """
        self._store = server
        self._corrector = corrector or server
        self._worker = worker if "://" in worker else f"{'https' if tls_ca else 'http'}://{worker}"
        self._headers = [("authorization", f"Bearer {api_key}")] if api_key else []
        pems = [Path(path).read_bytes() if path else None for path in (tls_ca, tls_key, tls_cert)]
        self._tls = grpc.ssl_channel_credentials(*pems) if tls_ca else None
        self._trust = ssl.create_default_context(cafile=tls_ca) if tls_ca else True
        self._timeout = timeout
        self._model_timeout = model_timeout
        self._retries = retries
        self._connect()

    def _connect(self) -> None:
        raise NotImplementedError

    def _open_channel(self, kind: Any, target: str) -> Any:
        """`kind` is `grpc` or `grpc.aio`."""
        if self._tls:
            return kind.secure_channel(target, self._tls, CHANNEL_OPTIONS)
        return kind.insecure_channel(target, CHANNEL_OPTIONS)

    def _target(self, call: Call[Any]) -> str:
        return self._store if call.is_for_store else self._corrector

    def _attempts(self, call: Call[Any] | None = None) -> Attempts:
        quick = call is not None and call.is_for_store and not call.slow
        return Attempts(self._retries, self._timeout if quick else self._model_timeout)
