"""Whether a session still finds facts once its transcript is longer than the model's context.

One server has its context cut, so that another can hold the same transcript whole.
"""

import argparse
import contextlib
import random
import tempfile
from typing import Any

import httpx
from comparison.workload import Workload
from servers import engines
from servers.process import Running

THINGS = (
    "locker garage boat safe hotel museum library printer garden kitchen train ferry school "
    "dentist bakery cinema tractor laptop parcel stadium pharmacy cellar violin camera airport "
    "farm tunnel orchard factory theatre"
)

Json = dict[str, Any]


def say(server: Running, messages: list[Json], tokens: int, **reuse: object) -> Json:
    body = {"messages": messages, "max_tokens": tokens, "temperature": 0, "memshift": reuse}
    reply = httpx.post(server.url + "/v1/chat/completions", json=body, timeout=600, trust_env=False)
    return dict(reply.raise_for_status().json())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--context", type=int, default=1280)
    parser.add_argument("--kv-budget", type=int, default=320)
    flags = parser.parse_args()
    random.seed(1)
    facts = [
        (f"The {thing} code is", str(random.randrange(1000, 9999))) for thing in THINGS.split()
    ]
    filler = Workload(flags.model)
    messages: list[Json] = [{"role": "system", "content": "Remember what the user tells you."}]
    for subject, value in facts:
        messages.append({"role": "user", "content": f"{subject} {value}. {filler.text(100)}"})
        messages.append({"role": "assistant", "content": "Noted."})

    with contextlib.ExitStack() as stack:

        def serve(*own: object) -> Running:
            own += ("--data", stack.enter_context(tempfile.TemporaryDirectory()))
            own += ("--model", flags.model, "--grpc", "127.0.0.1:0")
            return stack.enter_context(engines.memshift("serve", *own))

        cut = serve("--max-context", flags.context)
        sides: dict[str, tuple[Running, Json]] = {"whole": (serve(), {"mode": "exact"})}
        for rule in "recall", "streamingllm":
            sides[rule] = cut, {"session": rule, "kv_budget": flags.kv_budget, "retention": rule}
        for name, (server, reuse) in sides.items():
            found = ""
            for subject, value in facts:
                question = {
                    "role": "user",
                    "content": f"What is {subject.removesuffix(' is').lower()}?",
                }
                start = {"role": "assistant", "content": subject}
                reply = say(server, [*messages, question, start], 6, **reuse)
                found += ".x"[value in reply["choices"][0]["message"]["content"]]
            tokens = reply["usage"]["prompt_tokens"]
            print(f"{name:13}{found}  {found.count('x')} of {len(facts)} facts in {tokens} tokens")


if __name__ == "__main__":
    main()
