"""What a worker predicts for an answer's first tokens, through its logprobs."""

import math

from support import agent
from support.clients import http, note

SAME = 0.002
STEPS = 4


def about_ana(notes):
    content = [*map(note, notes), {"type": "text", "text": "What do you know about Ana?"}]
    return [{"role": "user", "content": content}]


def pruned_turns():
    """Two turns' messages and options. The first drops most rows. The second drops next to none, so
    that its last token, which an engine computes again, attends to the same rows both times."""
    messages = [*agent.transcript(5), {"role": "user", "content": "Thanks. What else is there?"}]
    return [(messages[:-2], {"kv_budget": 150}), (messages, {"kv_budget": 200})]


def predict(worker, messages, user="", **memshift):
    """For each token, the likeliest ones as {bytes: logprob}; and the report."""
    body = {"messages": messages, "user": user, "memshift": memshift, "temperature": 0}
    body |= {"max_tokens": STEPS, "logprobs": True, "top_logprobs": 20}
    response = http(worker, "POST", "/v1/chat/completions", json=body)
    assert response.status_code == 200, response.text
    reply = response.json()
    tokens = reply["choices"][0]["logprobs"]["content"]
    steps = [{bytes(t["bytes"]): t["logprob"] for t in token["top_logprobs"]} for token in tokens]
    return steps, reply["memshift"]


def gap(expected, actual):
    """The mean KL while the answers agree, with the tokens that either leaves out as one."""
    divergences = []
    for p, q in zip(expected, actual, strict=False):
        pairs = [(math.exp(p[token]), math.exp(q[token])) for token in p.keys() & q.keys()]
        rest = tuple(max(1 - sum(pair[side] for pair in pairs), 1e-9) for side in (0, 1))
        divergences.append(sum(a * math.log(a / b) for a, b in [*pairs, rest]))
        if max(p, key=p.get) != max(q, key=q.get):
            break
    return (
        sum(divergences) / len(divergences) if expected[0].keys() & actual[0].keys() else math.inf
    )


def assert_same(what, expected, actual, unlike=None):
    """`unlike` is what a broken hand-over would give, which shows that the check can fail."""
    print(
        f"{what}: KL {gap(expected, actual):.5f}"
        + (f" ({gap(expected, unlike):.4f})" if unlike else "")
    )
    assert gap(expected, actual) <= SAME
    assert unlike is None or gap(expected, unlike) > 2 * SAME
