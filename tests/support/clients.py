"""Clients of a running Server, written against the wire formats alone."""

import json
import math
import re
import threading
import time

import grpc
import numpy
import requests
from google.protobuf import descriptor_pool, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)


def http(server, method, path, timeout=300, **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, f"http://{server.http}{path}", timeout=timeout, **options)


def page(server, path):
    return http(server, "GET", path).text


def metric(server, name):
    """The sum of the samples whose name and labels start with `name`."""
    samples = re.findall(rf"^memshift_{re.escape(name)}\S* (\S+)$", page(server, "/metrics"), re.M)
    return sum(map(float, samples))


def eventually(condition):
    """The bound only keeps a failing test from hanging."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def note(text=None, **reference):
    return {"type": "text", "memory": reference} | ({"text": text} if text else {})


def chat_body(*parts, **fields):
    content = [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]
    messages = [{"role": "user", "content": content}]
    return {"messages": messages, "max_tokens": 12, "temperature": 0} | fields


def post_chat(server, *parts, **fields):
    body = chat_body(*parts, **fields)
    return http(server, "POST", "/v1/chat/completions", json=body, stream=body.get("stream"))


def chat(server, *parts, **fields):
    response = post_chat(server, *parts, **fields)
    assert response.status_code == 200, response.text
    return response.json()


def answer(reply):
    return reply["choices"][0]["message"]["content"]


def events(response):
    """The server-sent events of a stream. Each must be valid UTF-8 on its own."""
    for line in filter(None, response.iter_lines(chunk_size=None)):
        data = line.decode().removeprefix("data: ")
        yield data if data == "[DONE]" else json.loads(data)


def kl(p, q):
    """The mean KL(p || q) between rows of logits."""

    def log_softmax(logits):
        logits = numpy.asarray(logits, dtype=numpy.float64)
        logits = logits - logits.max(axis=-1, keepdims=True)
        return logits - numpy.log(numpy.exp(logits).sum(axis=-1, keepdims=True))

    p, q = log_softmax(p), log_softmax(q)
    mean = float((numpy.exp(p) * (p - q)).sum(axis=-1).mean())
    assert math.isfinite(mean)
    return mean


class Reflected:
    """A gRPC client that knows the API only through reflection."""

    def __init__(self, server, *metadata):
        self.metadata, self.lock, self.classes = metadata, threading.Lock(), {}
        self.channel = grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)])
        self.pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(self.channel))

    def method(self, service, name):
        """The call, and the class of its request."""
        with self.lock:
            found = self.pool.FindServiceByName(f"memshift.v1.{service}").methods_by_name[name]
            file = found.containing_service.file.name
            if file not in self.classes:
                self.classes[file] = message_factory.GetMessageClassesForFiles([file], self.pool)
            request = message_factory.GetMessageClass(found.input_type)
            response = message_factory.GetMessageClass(found.output_type)
        shape = "_".join(
            "stream" if streams else "unary"
            for streams in (found.client_streaming, found.server_streaming)
        )
        path = f"/memshift.v1.{service}/{name}"
        call = getattr(self.channel, shape)(path, request.SerializeToString, response.FromString)
        return call, request

    def call(self, service, name, timeout=300, **fields):
        call, request = self.method(service, name)
        return call(request(**fields), timeout=timeout, metadata=self.metadata)

    def put(self, user, name, text, skip_encoding=False):
        memory = {"owner": {"user": user}, "id": name, "text": text}
        return self.call("MemoryService", "PutMemory", memory=memory, skip_encoding=skip_encoding)

    def warm(self, user, *texts):
        memories = [{"text": text, "memory": {}} for text in texts]
        return self.call("CorrectorService", "Warm", user=user, memories=memories)

    def prefill(self, prompt, **fields):
        """The header, the blocks and the trailer."""
        first, *middle, last = self.call("CorrectorService", "Prefill", prompt=prompt, **fields)
        return first.header, [message.block for message in middle], last.trailer
