"""Counts right tool calls where the tools' text has recurred, against those of a full prefill."""

import argparse
import json
import random
from collections import Counter
from typing import Any

from servers.chat import serve

# A tool's name, description and argument, and a request for it with two values.
TOOLS = [
    ("get_weather", "Tells a city's weather.", "city", "What is the weather in {}?", "Oslo Lima"),
    ("get_price", "Gives a stock's price.", "ticker", "What does {} trade at?", "MSFT NVDA"),
    ("call_person", "Phones a contact.", "contact", "Please phone {}.", "Odile Kasper"),
    ("track_parcel", "Finds a parcel.", "parcel_id", "Where is parcel {}?", "A417 K902"),
    ("play_music", "Plays an artist's songs.", "artist", "Play some {}.", "Bach Abba"),
    ("define_word", "Looks up a word.", "word", "Look up the word {}.", "fjord quorum"),
    ("cancel_order", "Cancels an order.", "order_id", "Cancel order {}.", "B551 Z208"),
    ("find_recipe", "Finds a recipe.", "dish", "Find a recipe for {}.", "ramen paella"),
    ("delete_file", "Deletes a file.", "path", "Delete the file {}.", "a.txt old.log"),
    ("get_time", "Tells the time in a country.", "country", "What time is it in {}?", "Peru Chad"),
]


def definition(name: str, description: str, argument: str) -> dict[str, Any]:
    schema = {"type": "object", "properties": {argument: {"type": "string"}}}
    function = {"name": name, "description": description}
    return {
        "type": "function",
        "function": function | {"parameters": schema | {"required": [argument]}},
    }


def is_right(reply: dict[str, Any], name: str, arguments: dict[str, str]) -> bool:
    calls = reply["choices"][0]["message"].get("tool_calls") or []
    made = [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls]
    return made[:1] == [(name, arguments)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--requests", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    draw = random.Random(options.seed)
    outcomes: Counter[tuple[bool, bool]] = Counter()
    repaired = 0
    with serve(options.model) as server:

        def ask(text: str, tools: list[Any], system: str, tokens: int = 48, **fields: Any) -> Any:
            messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
            definitions = [definition(*tool[:3]) for tool in tools]
            return server.chat(messages, tokens, tools=definitions, **fields)

        for system in "Be brief.", "Be kind.":
            ask("Hello", TOOLS, system, tokens=1)
        server.await_encoding()
        for number in range(options.requests):
            tools = draw.sample(TOOLS, draw.randint(1, 6))
            name, _, argument, request, values = draw.choice(tools)
            value = draw.choice(values.split())
            asked = request.format(value), tools, f"Request {number}. Use your tools."
            ours, full = ask(*asked), ask(*asked, memshift={"mode": "full"})
            repaired += ours["memshift"]["repaired_tokens"]
            wanted = name, {argument: value}
            outcomes[is_right(ours, *wanted), is_right(full, *wanted)] += 1
    print(f"Of {options.requests} calls, {outcomes[True, True]} are right both ways,")
    print(f"{outcomes[True, False]} by default alone, and {outcomes[False, True]} in full alone.")
    print(f"{repaired / options.requests:.0f} tokens of a prompt were repaired.")


if __name__ == "__main__":
    main()
