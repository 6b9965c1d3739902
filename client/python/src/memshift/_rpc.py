"""The gRPC API, from its descriptors. Both clients run the same descriptions of calls."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Generic, TypeVar

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Result = TypeVar("Result")

CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", 33 << 20),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.enable_http_proxy", 0),
]

_pool = descriptor_pool.DescriptorPool()
_api = descriptor_pb2.FileDescriptorSet.FromString((files("memshift") / "api.binpb").read_bytes())
for _file in _api.file:
    _pool.Add(_file)
# All at once: threads that race to make a message's class crash the interpreter.
_classes = message_factory.GetMessageClassesForFiles([file.name for file in _api.file], _pool)


@dataclass
class Line:
    channel: Any  # of `grpc` or of `grpc.aio`
    headers: list[tuple[str, str]]


@dataclass
class Call(Generic[Result]):
    method: str  # as in "MemoryService/GetMemory"
    fields: dict[str, Any]
    read: Callable[[Any], Result]
    slow: bool = False  # for one of the store

    @property
    def is_for_store(self) -> bool:
        return self.method.startswith("MemoryService/")

    def start(self, line: Line, timeout: float | None) -> Any:
        method = _pool.FindMethodByName("memshift.v1." + self.method.replace("/", "."))
        request = _classes[method.input_type.full_name]
        response = _classes[method.output_type.full_name]
        channel = line.channel
        shape = channel.unary_stream if method.server_streaming else channel.unary_unary
        send = shape(f"/memshift.v1.{self.method}", request.SerializeToString, response.FromString)
        return send(request(**self.fields), timeout=timeout, metadata=line.headers)


def nothing(response: object = None) -> None:
    pass
