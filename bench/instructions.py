"""Counts the answers that follow recurring instructions, by default and with a full prefill."""

import argparse
import json
import random
import re
from collections import Counter
from typing import Any

from instructed import PROGRAMS, Case
from servers.chat import Server, serve

EARLY_USES = 12  # After so many prompts, most of a program's text has recurred.
ANSWER_TOKENS = 40


def ask(server: Server, case: Case, **fields: Any) -> tuple[bool, int]:
    """Whether the answer is right, and how many of the prompt's tokens were repaired."""
    reply = server.chat(case.messages, ANSWER_TOKENS, **case.fields, **fields)
    message = reply["choices"][0]["message"]
    said = message["content"] or ""
    for call in message.get("tool_calls", [])[:1]:
        said = json.dumps(
            call["function"] | {"arguments": json.loads(call["function"]["arguments"])}
        )
    return bool(re.search(case.wanted, said)), reply["memshift"]["repaired_tokens"]


def main() -> None:
    programs = {program.__name__: program for program in PROGRAMS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--requests", type=int, default=20, help="of each program")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=programs, default=list(programs))
    options = parser.parse_args()
    print("| Program | Right by default | In full | Lost | Won | Repaired tokens a prompt |")
    with serve(options.model) as server:
        for name in options.only:
            draw = random.Random(f"{name} {options.seed}")
            cases = [
                programs[name](draw, f"Request {number}.")
                for number in range(EARLY_USES + options.requests)
            ]
            outcomes: Counter[tuple[bool, bool]] = Counter()
            repaired = 0
            for number, case in enumerate(cases):
                if number < EARLY_USES:
                    server.chat(case.messages, user=name, **case.fields)
                else:
                    ours, tokens = ask(server, case, user=name)
                    full, _ = ask(server, case, user=name, memshift={"mode": "full"})
                    outcomes[ours, full] += 1
                    repaired += tokens
                server.await_encoding()
            both, lost, won = outcomes[True, True], outcomes[False, True], outcomes[True, False]
            row = name, both + won, both + lost, lost, won, round(repaired / options.requests)
            print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
