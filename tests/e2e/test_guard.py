"""The guard, on a real model: like notes keep their values."""

import json

import pytest
import requests
from support.clients import Reflected, answer, chat, chat_body, events, eventually, metric, note
from support.processes import MODEL, run

LOCKERS = {
    "Ines": "4172",
    "Tariq": "9035",
    "Marta": "2860",
    "Kenji": "7719",
    "Olga": "5518",
    "Pedro": "3347",
    "Amara": "6104",
    "Lukas": "8291",
}
NOTES = [f"- {name} has locker {number} at the gym.\n" for name, number in LOCKERS.items()]
PARTS = ["Notes:\n", *map(note, NOTES)]
LIST_ALL = "\nRepeat every note above, word for word."


@pytest.fixture
def ask(serve, api, user):
    api.warm(user, *NOTES)
    return lambda *parts, **fields: chat(serve, *parts, user=user, **{"max_tokens": 24} | fields)


def right_answers(ask, **fields):
    questions = {number: f"\nWhich locker does {name} have?" for name, number in LOCKERS.items()}
    return sum(number in answer(ask(*PARTS, text, **fields)) for number, text in questions.items())


def test_like_notes_keep_the_values_that_unguarded_repair_mixes_up(ask):
    unguarded = right_answers(ask, memshift={"method": "cover"})
    guarded = right_answers(ask)
    exact = right_answers(ask, memshift={"mode": "full"})
    assert guarded >= exact - 1
    assert guarded >= unguarded + 3


def test_the_report_names_the_setting(ask, api, user):
    question = "\nWhich locker does Olga have?"
    report = ask(*PARTS, question)["memshift"]
    assert report["guard"]["setting"] == "normal"
    assert 0 < report["guard"]["chosen_tokens"] < report["probe_tokens"] < report["repaired_tokens"]
    for reuse in ({"method": "cover"}, {"recompute": 0.12}):
        guard = ask(*PARTS, question, memshift=reuse)["memshift"]["guard"]
        assert guard == {
            "setting": "unguarded",
            "cause": "requested",
            "chosen_tokens": 0,
            "steps": [],
        }
    assert "guard" not in ask(*PARTS, question, memshift={"mode": "full"})["memshift"]

    parts = [*({"text": text, "memory": {}} for text in NOTES), {"text": "\nAny combination?"}]
    report = api.prefill({"user": user, "segments": {"parts": parts}})[2].report
    assert (report.guard.setting, report.guard.cause) == ("cautious", "unchecked_answer")
    assert [step.reason for step in report.guard.steps] == ["unclear_choice"]
    assert report.repaired_tokens == 0


def test_staged_kv_is_computed_in_full_if_its_first_token_leans_on_a_stale_note(api, user):
    api.warm(user, *NOTES)

    def stage(text):
        parts = [*({"text": text, "memory": {}} for text in NOTES), {"text": text}]
        staged = api.call(
            "CorrectorService", "Stage", prompt={"user": user, "segments": {"parts": parts}}
        )
        api.call("CorrectorService", "Release", kv=staged.kv)
        return [step.reason for step in staged.report.guard.steps], staged.report.repaired_tokens

    # The list goes on with the next name, which the text does not ask about.
    assert stage("Again:\n" + "".join(NOTES[:3]) + "-") == (["stored_note"], 0)
    reasons, repaired = stage("Again:\n- Ines has locker 4172 at the")
    assert (reasons, repaired > 0) == ([], True)


def test_a_retrievers_score_adds_its_best_note(ask):
    question = "\nWhich locker does Olga have?"
    scored = [note(text) | {"memory": {"score": -index}} for index, text in enumerate(NOTES)]
    hinted = ask("Notes:\n", *scored, question)["memshift"]["guard"]
    assert hinted["chosen_tokens"] > ask(*PARTS, question)["memshift"]["guard"]["chosen_tokens"]


def test_no_answer_depends_on_the_question_before_it(serve, api, ask, user):
    other = user + "-other"
    api.warm(other, *NOTES)
    question = "\nWhich locker does Pedro have?"
    alone = chat(serve, *PARTS, question, user=other, logprobs=True, max_tokens=24)
    ask(*PARTS, "\nWhich locker does Marta have?")
    after = ask(*PARTS, question, logprobs=True)
    assert after["memshift"]["session_tokens"] == 0
    assert answer(after) == answer(alone)


@pytest.mark.parametrize("reuse", [{}, {"session": "lockers"}])
def test_each_turn_computes_the_note_that_it_newly_needs(serve, api, user, reuse):
    api.warm(user, *NOTES)
    body = chat_body(*PARTS, "\nWhich locker does Olga have?", user=user, memshift=reuse)
    reports = []
    for name in ["Amara", "Marta", None]:
        reply = requests.post(f"http://{serve.http}/v1/chat/completions", json=body, timeout=120)
        reports.append(reply.json()["memshift"])
        said = {"role": "assistant", "content": "Noted."}
        body["messages"] += [said, {"role": "user", "content": f"And {name}?"}]
    for report in reports[1:]:
        assert report["repaired_tokens"] == 0
        assert report["session_tokens"] > 80
        assert 25 < report["fresh_tokens"] < 60


@pytest.mark.parametrize("reuse", [{}, {"session": "list"}])
def test_a_stream_takes_nothing_back_when_the_guard_steps_in(serve, ask, user, reuse):
    fields = {"max_tokens": 60, "logprobs": True, "memshift": reuse}
    before = metric(serve, "worker_guard_steps_total")
    whole = ask(*PARTS, LIST_ALL, **fields)
    steps = whole["memshift"]["guard"]["steps"]
    assert steps
    assert all(step["tokens"] > 0 and step["answer_token"] < 60 for step in steps)
    eventually(lambda: metric(serve, "worker_guard_steps_total") - before == len(steps))
    tokens = whole["choices"][0]["logprobs"]["content"]
    assert "".join(token["token"] for token in tokens) == answer(whole)

    body = chat_body(*PARTS, LIST_ALL, user=user, stream=True, **fields)
    url = f"http://{serve.http}/v1/chat/completions"
    *chunks, _ = events(requests.post(url, json=body, stream=True, timeout=120))
    assert "".join(c["choices"][0]["delta"].get("content", "") for c in chunks) == answer(whole)


def test_a_note_that_is_left_out_gives_no_value_and_changes_no_logit(serve, api, user):
    other = user + "-other"
    api.warm(user, *NOTES)
    api.warm(other, *NOTES[1:])
    parts = [*({"text": text, "memory": {}} for text in NOTES[1:]), {"text": "- Ines has locker"}]
    first, second = (
        api.prefill({"user": name, "segments": {"parts": parts}}, reuse={"method": "naive"})[2]
        for name in (user, other)
    )
    assert list(first.logits) == pytest.approx(list(second.logits), abs=0.3)
    reply = chat(serve, *map(note, NOTES[1:]), "Which locker does Ines have?", user=user)
    assert LOCKERS["Ines"] not in answer(reply)


def test_the_audit_moves_an_owner_whose_values_change(tier):
    # So coarse a codec, and no probes, ruin what the guard does not compute.
    flags = ["--audit-rate", "1", "--codec", "int2", "--default-recompute", "0"]
    server = tier.start("serve", *flags, "--encoding-context", "none")
    Reflected(server).warm("ana", *NOTES)
    for audits, name in enumerate([*LOCKERS] * 2, 1):
        reply = chat(server, *PARTS, f"\nWhich locker does {name} have?", user="ana")
        guard = reply["memshift"]["guard"]
        if guard["setting"] != "normal":
            break
        eventually(lambda count=audits: metric(server, "corrector_audits_total") == count)
    assert (guard["setting"], guard["cause"]) == ("cautious", "audit")
    assert metric(server, 'corrector_audits_total{result="changed"}') >= 3
    assert metric(server, 'corrector_audit_moves_total{setting="cautious"}') == 1
    assert chat(server, *PARTS, "?", user="bo")["memshift"]["guard"]["setting"] == "normal"


def test_eval_values_scores_both_sides_and_keeps_exacts_answers(tmp_path):
    command = ["eval", "values", "--model", MODEL, "--split", "tuning", "--out", tmp_path]
    command += ["--questions", "3", "--kv-pool", "64MiB"]
    result = run(*command, "--timed", "1", "--json", timeout=600)
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert set(found["kinds"]) == {"mixed", "like", "two_notes"}
    assert found["all"]["exact_right"] >= 1
    assert found["all"]["repair_right"] >= 1
    assert 0.12 < found["all"]["cost"] < 1
    assert found["notes"]["10"]["times"]["cases"] == 1

    (kept,) = tmp_path.glob("values-exact-*.jsonl")
    before = kept.read_text()
    again = run(*command, "--timed", "0", "--method", "naive", timeout=600)
    assert "Reordered / exact" in again.stdout
    assert kept.read_text() == before
