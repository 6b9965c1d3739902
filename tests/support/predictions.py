"""What a worker predicts for an answer's first tokens, through its logprobs."""

import math

from support import agent
from support.clients import http, note

SAME = 0.002
# With most of its rows gone, SmolLM2 is unsure, and another rounding of keys and queries to bf16
# moves a token's log-probability by 0.2.
SAME_PRUNED = 0.005
STEPS = 4


def diary(user, notes):
    """Notes that no other test has left in the exact cache, which all users share."""
    return [f"{user[:20]}\n", *(f"Day {day}: {text}" for day in range(3) for text in notes)]


def about_ana(notes):
    content = [*map(note, notes), {"type": "text", "text": "What do you know about Ana?"}]
    return [{"role": "user", "content": content}]


def check_pruned_turns(built_in, user, theirs, pruning_shows=True):
    """`theirs` is as `predict`. It gets every row by default, or else the live ones.

    Both turns drop rows that their first token has attended to.
    """
    asked = {"role": "user", "content": "Which goods did I ask about? Name them."}
    first = [*agent.transcript(4), asked]
    second = [*first, {"role": "assistant", "content": "Many."}, *agent.exchange(9), asked]
    dropping = {"kv_budget": 150, "retention": "streamingllm"}
    for messages in first, second:
        pruned, report = predict(built_in, messages, user, session="built in", **dropping)
        assert report["dropped_tokens"] > 100
        unpruned = predict(built_in, messages, user, mode="full")[0]
        dropped = theirs(messages, session="other", **dropping)
        assert_same("pruned", pruned, dropped, unpruned if pruning_shows else None, SAME_PRUNED)
        assert_same("every row", unpruned, theirs(messages, session="whole", kv_budget=150))


def through(worker, user=""):
    def theirs(messages, **options):
        steps, report = predict(worker, messages, user, **options)
        computed = 0 if report["dropped_tokens"] else 1  # by the engine
        assert report["loaded_tokens"] == report["live_tokens"] - computed
        return steps

    return theirs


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
    # Where the likeliest tokens are others, nearly all of the mass is in "the rest" on both sides.
    shares_most = 2 * len(expected[0].keys() & actual[0].keys()) > len(expected[0])
    return sum(divergences) / len(divergences) if shares_most else math.inf


def assert_same(what, expected, actual, unlike=None, bound=SAME):
    """`unlike` is what a broken hand-over would give, which shows that the check can fail."""
    print(
        f"{what}: KL {gap(expected, actual):.5f}"
        + (f" ({gap(expected, unlike):.4f})" if unlike else "")
    )
    assert gap(expected, actual) <= bound
    assert unlike is None or gap(expected, unlike) > max(2 * SAME, bound)
