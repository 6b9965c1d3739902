import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Concatenate, ParamSpec

import grpc
import httpx

from memshift import _chat, _kv, _notes
from memshift._base_client import BaseClient
from memshift._errors import MemshiftError, from_grpc
from memshift._kv import KvStream, StagedKv
from memshift._prompts import Json, Prompt
from memshift._retries import Attempts
from memshift._rpc import Call, Line, Result

Arguments = ParamSpec("Arguments")


def _method(
    describe: Callable[Arguments, Call[Result]],
) -> Callable[Concatenate["Client", Arguments], Result]:
    def method(self: "Client", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return self._run(describe(*args, **kwargs))

    method.__name__, method.__doc__ = describe.__name__, describe.__doc__
    return method


def _retry(attempts: Attempts, attempt: Callable[[float], Result]) -> Result:
    while True:
        try:
            return attempt(attempts.seconds_left())
        except MemshiftError as error:
            time.sleep(attempts.pause_after(error))


class Client(BaseClient):
    """Threads may share one. It connects at the first call."""

    put = _method(_notes.put)
    put_many = _method(_notes.put_many)
    get = _method(_notes.get)
    get_many = _method(_notes.get_many)
    search = _method(_notes.search)
    delete = _method(_notes.delete)
    usage = _method(_notes.usage)
    erase = _method(_notes.erase)
    set_encoding_context = _method(_notes.set_encoding_context)
    plan = _method(_kv.plan)
    warm = _method(_kv.warm)
    stage = _method(_kv.stage)
    confirm_load = _method(_kv.confirm_load)
    release = _method(_kv.release)
    delete_session = _method(_kv.delete_session)

    def list(
        self,
        *,
        user: str | None = None,
        space: str | None = None,
        filter: Json | None = None,
        page_size: int = 1000,
    ) -> Iterator[_notes.Memory]:
        """An owner's notes whose metadata has `filter`'s fields, in the order of their ids."""
        token = ""
        while True:
            memories, token = self._run(_notes.page(user, space, page_size, token, filter))
            yield from memories
            if not token:
                return

    def chat(self, messages: Sequence[Json], **fields: Any) -> dict[str, Any]:
        """A chat completion. The fields and the reply are OpenAI's, with `memshift` in both."""
        return dict(self._post(messages, fields, stream=False).json())

    def chat_stream(self, messages: Sequence[Json], **fields: Any) -> Iterator[dict[str, Any]]:
        """Its chunks. Once they have begun, it is not retried."""
        response = self._post(messages, fields, stream=True)
        events = _chat.Events()
        try:
            with _chat.translating_errors():
                for data in response.iter_bytes():
                    yield from events.push(data)
            events.finish()
        finally:
            response.close()

    def prefill(self, source: Prompt | StagedKv, *, rank: int = 0, ranks: int = 1) -> KvStream:
        """Streams KV, for one of `ranks` tensor-parallel ranks. Once begun, it is not retried."""
        line = self._line(self._corrector)
        return _retry(
            self._attempts(),
            lambda timeout: KvStream(source, rank, ranks, line, timeout)._open(),
        )

    def close(self) -> None:
        for channel in self._channels.values():
            channel.close()
        self._http.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _connect(self) -> None:
        self._channels: dict[str, grpc.Channel] = {}
        self._http = httpx.Client(trust_env=False, verify=self._trust)

    def _line(self, target: str) -> Line:
        if target not in self._channels:
            self._channels.setdefault(target, self._open_channel(grpc, target))
        return Line(self._channels[target], self._headers)

    def _run(self, call: Call[Result]) -> Result:
        def attempt(timeout: float) -> Result:
            try:
                return call.read(call.start(self._line(self._target(call)), timeout))
            except grpc.RpcError as error:
                raise from_grpc(error) from None

        return _retry(self._attempts(call), attempt)

    def _tell(self, call: Call[Any]) -> None:
        """One short try, for a call whose effect comes by itself in time."""
        with contextlib.suppress(grpc.RpcError):
            call.start(self._line(self._target(call)), 1)

    def _post(self, messages: Sequence[Json], fields: Json, stream: bool) -> httpx.Response:
        def attempt(timeout: float) -> httpx.Response:
            request = _chat.request(self._worker, messages, {**fields, "stream": stream}, timeout)
            request.headers.update(self._headers)
            with _chat.translating_errors():
                response = self._http.send(request, stream=stream)
                if response.is_success:
                    return response
                response.read()
            raise _chat.refusal(response)

        return _retry(self._attempts(), attempt)
