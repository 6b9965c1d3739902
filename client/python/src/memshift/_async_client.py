import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from typing import Any, Concatenate, ParamSpec

import grpc
import httpx

from memshift import _chat, _kv, _notes
from memshift._base_client import BaseClient
from memshift._errors import MemshiftError, from_grpc
from memshift._kv import AsyncKvStream, StagedKv
from memshift._prompts import Json, Prompt
from memshift._retries import Attempts
from memshift._rpc import Call, Line, Result

Arguments = ParamSpec("Arguments")


def _method(
    describe: Callable[Arguments, Call[Result]],
) -> Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, Result]]:
    async def method(
        self: "AsyncClient", /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        return await self._run(describe(*args, **kwargs))

    method.__name__, method.__doc__ = describe.__name__, describe.__doc__
    return method


async def _retry(attempts: Attempts, attempt: Callable[[float], Awaitable[Result]]) -> Result:
    while True:
        try:
            return await attempt(attempts.seconds_left())
        except MemshiftError as error:
            await asyncio.sleep(attempts.pause_after(error))


class AsyncClient(BaseClient):
    """As Client, for the tasks of one event loop."""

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

    async def list(
        self,
        *,
        user: str | None = None,
        space: str | None = None,
        filter: Json | None = None,
        page_size: int = 1000,
    ) -> AsyncIterator[_notes.Memory]:
        """An owner's notes whose metadata has `filter`'s fields, in the order of their ids."""
        token = ""
        while True:
            memories, token = await self._run(_notes.page(user, space, page_size, token, filter))
            for memory in memories:
                yield memory
            if not token:
                return

    async def chat(self, messages: Sequence[Json], **fields: Any) -> dict[str, Any]:
        """A chat completion. The fields and the reply are OpenAI's, with `memshift` in both."""
        return dict((await self._post(messages, fields, stream=False)).json())

    async def chat_stream(
        self, messages: Sequence[Json], **fields: Any
    ) -> AsyncIterator[dict[str, Any]]:
        """Its chunks. Once they have begun, it is not retried."""
        response = await self._post(messages, fields, stream=True)
        events = _chat.Events()
        try:
            with _chat.translating_errors():
                async for data in response.aiter_bytes():
                    for chunk in events.push(data):
                        yield chunk
            events.finish()
        finally:
            await response.aclose()

    async def prefill(
        self, source: Prompt | StagedKv, *, rank: int = 0, ranks: int = 1
    ) -> AsyncKvStream:
        """Streams KV, for one of `ranks` tensor-parallel ranks. Once begun, it is not retried."""
        line = self._line(self._corrector)
        return await _retry(
            self._attempts(),
            lambda timeout: AsyncKvStream(source, rank, ranks, line, timeout)._open(),
        )

    async def close(self) -> None:
        for channel in self._channels.values():
            await channel.close()
        await self._http.aclose()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    def _connect(self) -> None:
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._http = httpx.AsyncClient(trust_env=False, verify=self._trust)

    def _line(self, target: str) -> Line:
        if target not in self._channels:
            self._channels.setdefault(target, self._open_channel(grpc.aio, target))
        return Line(self._channels[target], self._headers)

    async def _run(self, call: Call[Result]) -> Result:
        async def attempt(timeout: float) -> Result:
            try:
                return call.read(await call.start(self._line(self._target(call)), timeout))
            except grpc.RpcError as error:
                raise from_grpc(error) from None

        return await _retry(self._attempts(call), attempt)

    async def _post(self, messages: Sequence[Json], fields: Json, stream: bool) -> httpx.Response:
        async def attempt(timeout: float) -> httpx.Response:
            request = _chat.request(self._worker, messages, {**fields, "stream": stream}, timeout)
            request.headers.update(self._headers)
            with _chat.translating_errors():
                response = await self._http.send(request, stream=stream)
                if response.is_success:
                    return response
                await response.aread()
            raise _chat.refusal(response)

        return await _retry(self._attempts(), attempt)
