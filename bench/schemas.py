"""Answers under seeded JSON schemas: whether each one validates, and how fast it is decoded."""

import argparse
import json
import random
import sys
import tempfile
from typing import Any

import httpx
import jsonschema
from comparison.timing import spread
from servers import engines

Json = dict[str, Any]

NAMES = ["name", "city", "age", "tags", "price", "ok", "note", "é", 'a "b"', "items", "when", "id"]
QUESTION = [{"role": "user", "content": "Describe a customer, in JSON."}]


def scalar(draw: random.Random) -> Json:
    low = draw.randint(-50, 50)
    choices: list[Json] = [
        {"type": "string"},
        {"type": "string", "minLength": draw.randint(0, 3), "maxLength": draw.randint(3, 40)},
        {
            "type": "string",
            "pattern": draw.choice([r"^[A-Z]{2}\d{4}$", r"^\w+@\w+\.com$", "^a.{1,5}z$"]),
        },
        {"type": "string", "format": draw.choice(["date", "email", "uuid", "ipv4"])},
        {"enum": draw.sample(["red", "dark red", 3, None, True, "é\n"], 3)},
        {"const": draw.choice(NAMES)},
        {"type": "integer"},
        {"type": "integer", "minimum": low, "exclusiveMaximum": low + draw.randint(1, 200)},
        {"type": "number"},
        {"type": "number", "exclusiveMinimum": low / 4, "maximum": low / 4 + draw.randint(1, 9)},
        {"type": "boolean"},
        {"type": ["string", "null"], "maxLength": 20},
    ]
    return draw.choice(choices)


def record(draw: random.Random, depth: int) -> Json:
    names = draw.sample(NAMES, draw.randint(1, 4))
    schema = {
        "type": "object",
        "properties": {name: value(draw, depth - 1) for name in names},
        "required": [name for name in names if draw.random() < 0.8],
    }
    return schema | ({"additionalProperties": False} if draw.random() < 0.5 else {})


def value(draw: random.Random, depth: int) -> Json:
    kind = draw.randrange(10) if depth > 0 else 9
    if kind == 0:
        return record(draw, depth)
    if kind == 1:
        return {
            "type": "array",
            "items": value(draw, depth - 1),
            "minItems": draw.randint(0, 2),
            "maxItems": 4,
        }
    if kind == 2:
        return {"anyOf": [value(draw, depth - 1), {"type": "null"}]}
    if kind == 3:
        return {"type": "array", "prefixItems": [scalar(draw), scalar(draw)], "items": False}
    return {"$ref": "#/$defs/Shared"} if kind == 4 else scalar(draw)


def schema_of(seed: int) -> Json:
    draw = random.Random(seed)
    return record(draw, 3) | {"$defs": {"Shared": record(draw, 1)}}


def ask(http: httpx.Client, seed: int, limit: int, **fields: object) -> Any:
    body = {"messages": QUESTION, "temperature": 1, "seed": seed, "max_tokens": limit} | fields
    return http.post("/v1/chat/completions", json=body).raise_for_status().json()


def is_valid(text: str, schema: Json) -> bool:
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    try:
        return bool(validator.is_valid(json.loads(text)))
    except ValueError:
        return False


def busy_ms(reply: Any) -> float:
    """From the prompt's KV to the last token, which includes compiling a grammar."""
    stages = reply["memshift"]["stage_ms"]
    return float(stages["transfer"] + stages["decode"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--schemas", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--max-tokens", type=int, default=200)
    parser.add_argument("--timed", type=int, default=40, help="how many also get a free answer")
    flags = parser.parse_args()
    finished, invalid = 0, []
    times: list[tuple[float, float]] = []
    with (
        tempfile.TemporaryDirectory() as data,
        engines.memshift(
            "serve", "--model", flags.model, "--data", data, "--grpc", "127.0.0.1:0"
        ) as server,
        httpx.Client(base_url=server.url, timeout=600, trust_env=False) as http,
    ):
        ask(http, 0, 4, response_format={"type": "json_object"})  # The vocabulary is sorted once.
        for seed in range(flags.first_seed, flags.first_seed + flags.schemas):
            schema = schema_of(seed)
            shape = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
            reply = ask(http, seed, flags.max_tokens, response_format=shape)
            text = reply["choices"][0]["message"]["content"]
            if reply["choices"][0]["finish_reason"] == "stop":
                finished += 1
                if not is_valid(text, schema):
                    invalid.append({"seed": seed, "answer": text})
            if len(times) < flags.timed:
                # As many tokens of free text. The bias keeps it from ending.
                tokens = reply["usage"]["completion_tokens"]
                free = ask(http, seed, tokens, logit_bias={"0": -100, "2": -100})
                times.append(
                    (busy_ms(free) * tokens / free["usage"]["completion_tokens"], busy_ms(reply))
                )
    result = {"schemas": flags.schemas, "finished": finished, "invalid": invalid}
    if times:
        free_ms, held_ms = map(sum, zip(*times, strict=True))
        result["speed_over_free"] = round(free_ms / held_ms, 3)
        result["by_schema"] = spread([free / held for free, held in times])
    print(json.dumps(result, indent=1))
    return int(bool(invalid))


if __name__ == "__main__":
    sys.exit(main())
