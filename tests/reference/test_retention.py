"""Pruned sessions against transformers under a mask, and each rule against its formula."""

import math

import pytest
import torch
from support.agent import grpc_prompt, prompts, tokens_of, transcript
from support.clients import Reflected, kl
from support.processes import MODEL, Server
from transformers import AttentionInterface, AutoModelForCausalLM

BUDGET = 130


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with Server("serve", "--model", MODEL, "--data", tmp_path_factory.mktemp("data")) as server:
        yield Reflected(server)


@pytest.fixture(scope="module")
def forward():
    """From tokens and a mask: the logits, and the queries and keys as [layer, head, token, dim]."""
    seen = []

    def attend(module, query, key, value, mask, scaling, **_):
        key, value = (x.repeat_interleave(module.num_key_value_groups, 1) for x in (key, value))
        seen.append((query[0], key[0]))
        weights = (query @ key.mT * scaling + mask).softmax(-1)
        return (weights @ value).transpose(1, 2), None

    AttentionInterface.register("seen", attend)
    model = AutoModelForCausalLM.from_pretrained(
        MODEL, dtype=torch.float32, attn_implementation="seen"
    )

    @torch.no_grad()
    def run(tokens, mask):
        seen.clear()
        logits = model(torch.tensor([tokens]), attention_mask=mask[None, None]).logits[0]
        return logits, *map(torch.stack, zip(*seen, strict=True))

    return run


def unit(rows):
    return torch.nn.functional.normalize(rows, dim=-1)


@pytest.mark.parametrize("rule", ["streamingllm", "snapkv", "h2o", "intentkv"])
def test_a_rule_keeps_what_its_formula_does_and_attention_skips_the_rest(api, forward, rule):
    turns = []
    # Each rule has a system message of its own, so that it finds nothing cached.
    history = [{"role": "system", "content": f"{rule} is your name."}, *transcript(3)[1:]]
    for messages in prompts(history):
        session = {"id": rule, "kv_budget": BUDGET, "retention": rule}
        header, _, trailer = api.prefill(grpc_prompt("ana", messages), session=session)
        spans = api.call("SessionService", "GetSession", user="ana", id=rule).session.messages
        turns.append((tokens_of(header.session.sent), spans[-1].range.first_token, trailer.logits))
    tokens, system = list(header.plan.token_ids), spans[0].range.tokens

    mask = torch.full((len(tokens), len(tokens)), -math.inf)
    before = []
    for live, _, _ in turns:
        for token in range(before[-1] + 1 if before else 0, live[-1] + 1):
            mask[token, before] = 0
            mask[token, before[-1] + 1 if before else 0 : token + 1] = 0
        before = live
    logits, queries, keys = forward(tokens, mask)
    attention = (queries @ keys.mT / 8 + mask).softmax(-1).sum((0, 1))

    intent = 0
    for live, latest, served in turns:
        end = live[-1] + 1
        assert kl(logits[end - 1], served) <= 0.01
        intent = unit(math.exp(-0.5) * intent + queries[:, :, latest:end].mean(2))
        if end <= BUDGET:
            continue
        seen = (mask[end - 1] == 0).nonzero()[:, 0]
        chosen = (seen >= system) & (seen < latest)
        candidates, room = seen[chosen], BUDGET - system - (end - latest)
        if rule == "streamingllm":
            scores = candidates.float()
        elif rule == "snapkv":
            paid = attention[end - 32 : end, seen[:-32]].sum(0)
            pooled = torch.nn.functional.max_pool1d(paid[None], 7, 1, 3)[0]
            scores = torch.cat([pooled, torch.full((32,), math.inf)])[chosen]
        elif rule == "h2o":
            scores = attention[:end, candidates].sum(0)
            scores[len(scores) - int(0.85 * room) :] = math.inf
        else:
            products = (keys[:, :, candidates] @ intent[..., None])[..., 0]
            scores = (products / 8).softmax(-1).sum((0, 1))
        best = torch.argsort(scores, stable=True)[-room:]
        assert len(set(candidates[best].tolist()) & set(live)) >= 0.93 * room
