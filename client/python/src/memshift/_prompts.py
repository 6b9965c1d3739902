"""Prompts, written as for OpenAI's chat API."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from memshift._notes import Memory

Json = Mapping[str, Any]


def text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def memory_part(memory: Memory | str, score: float | None = None) -> dict[str, Any]:
    """A reusable part of a message: a stored note, or a text that is cached by its content.

    `score` is the retriever's. The guard prefers the note with a prompt's highest.
    """
    hint: dict[str, Any] = {} if score is None else {"score": score}
    if isinstance(memory, str):
        return text_part(memory) | {"memory": hint}
    if memory.space:  # Only by its name does it share its KV among users.
        return {"type": "text", "memory": {"id": memory.id, "space": memory.space} | hint}
    return text_part(memory.text) | {"memory": {"id": memory.id} | hint}


@dataclass(frozen=True)
class Prompt:
    """A chat to prefill. Past `tools`, the fields are those of a chat request's `memshift`."""

    messages: Sequence[Json]
    _: KW_ONLY
    user: str = ""
    tools: Sequence[Json] = ()
    mode: Literal["full", "exact", "repair"] = "repair"
    method: str | None = None
    recompute: float | None = None
    detect: bool | None = None
    session: str | None = None
    kv_budget: int | None = None
    retention: str | None = None
    answer_tokens: int = 1024  # The positions that a session keeps free.


def parts_of(message: Json) -> Sequence[Json]:
    content = message.get("content") or []
    return [text_part(content)] if isinstance(content, str) else content


def role_of(message: Json) -> str:
    return "system" if message["role"] == "developer" else str(message["role"])


def part_fields(part: Json) -> dict[str, Any]:
    if part.get("type", "text") != "text":
        raise ValueError(f"a part must be text, not {part['type']}")
    return {"text": part.get("text"), "memory": part.get("memory")}


def _call_fields(call: Json) -> dict[str, Any]:
    arguments = call["function"].get("arguments", "{}")
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": call.get("id"), "name": call["function"]["name"], "arguments": text}


def _message_fields(message: Json) -> dict[str, Any]:
    return {
        "role": role_of(message),
        "parts": list(map(part_fields, parts_of(message))),
        "tool_calls": list(map(_call_fields, message.get("tool_calls") or [])),
        "tool_call_id": message.get("tool_call_id"),
        "pinned": message.get("pinned"),
        "name": message.get("name"),
        "shared": message.get("shared"),
    }


def plan_fields(prompt: Prompt) -> dict[str, Any]:
    chat = {
        "messages": list(map(_message_fields, prompt.messages)),
        "tools": list(map(json.dumps, prompt.tools)),
    }
    fields = {"prompt": {"user": prompt.user, "chat": chat, "detect": prompt.detect}}
    if prompt.session is None:
        if prompt.kv_budget or prompt.retention:
            raise ValueError("kv_budget and retention need a session")
        return fields
    session = {
        "id": prompt.session,
        "kv_budget": prompt.kv_budget,
        "retention": prompt.retention,
        "answer_tokens": prompt.answer_tokens,
    }
    return {**fields, "session": session}


def prefill_fields(prompt: Prompt) -> dict[str, Any]:
    mode = f"MODE_{prompt.mode.upper()}"
    reuse = {"mode": mode, "method": prompt.method, "recompute": prompt.recompute}
    return plan_fields(prompt) | {"reuse": reuse}
