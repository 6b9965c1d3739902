"""An invented agent's transcripts, for the tests of sessions."""

import json
import random

from support.clients import http

SYSTEM = {"role": "system", "content": "You help with a warehouse. Answer in a few words."}
GOODS = ["bolts", "rope", "paint", "lamps", "tiles", "gloves", "hinges", "glue", "wire", "nails"]


def exchange(seed):
    """A request, a call, its result and an answer: about 90 tokens."""
    draw = random.Random(seed)
    good, code, count = draw.choice(GOODS), f"SKU{draw.randrange(1000, 9999)}", draw.randrange(99)
    call = {"name": "stock", "arguments": json.dumps({"code": code})}
    return [
        {"role": "user", "content": f"How many {good} do we have under {code}?"},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": call}]},
        {"role": "tool", "tool_call_id": "c", "content": json.dumps({"count": count})},
        {"role": "assistant", "content": f"We have {count} {good}."},
    ]


def transcript(exchanges, seed=0):
    return [SYSTEM, *(m for i in range(exchanges) for m in exchange(1000 * seed + i))]


def prompts(messages):
    """What the agent sends for each of its messages."""
    return [messages[:i] for i, message in enumerate(messages) if message["role"] == "assistant"]


def post_turn(server, user, messages, max_tokens=1, **memshift):
    body = {"user": user, "messages": messages, "max_tokens": max_tokens, "temperature": 0}
    return http(server, "POST", "/v1/chat/completions", json=body | {"memshift": memshift})


def turn(server, user, messages, max_tokens=1, **memshift):
    response = post_turn(server, user, messages, max_tokens, **memshift)
    assert response.status_code == 200, response.text
    return response.json()


def grpc_prompt(user, messages):
    def convert(message):
        calls = [call["function"] for call in message.get("tool_calls", [])]
        parts = [{"text": message["content"] or ""}]
        return {"role": message["role"], "parts": parts, "tool_calls": calls}

    return {"user": user, "chat": {"messages": list(map(convert, messages))}}


def tokens_of(ranges):
    return [token for r in ranges for token in range(r.first_token, r.first_token + r.tokens)]
