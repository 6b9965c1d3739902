"""When a worker takes an outside engine for one that runs its corrector's model."""

import contextlib
import threading
import time

import numpy
import pytest
import requests
from support.clients import eventually, http, post_chat
from support.scripted_engine import scripted_worker


@pytest.fixture
def worker(tmp_path):
    with scripted_worker(tmp_path) as worker:
        yield worker


def restart(engine, error):
    engine.error, engine.weights = error, engine.weights + "'"


@pytest.mark.parametrize(("is_drawn_anew", "status"), [(True, 200), (False, 503)])
def test_rounding_averages_out_and_other_weights_do_not(worker, is_drawn_anew, status):
    errors = numpy.random.default_rng(1).normal(0, 0.5, (100, 512))
    hand_overs = []

    def error(is_handed_over):
        if not is_handed_over:
            return 0
        hand_overs.append(errors[len(hand_overs) if is_drawn_anew else 0])
        return hand_overs[-1]

    restart(worker.engine, error)
    reply = post_chat(worker, "Hello")
    assert reply.status_code == status
    assert 5 < len(hand_overs) < 80, "more than one try of five prompts, and fewer than all"
    assert ("from the corrector's KV" in reply.text) == (status == 503)


def test_a_check_outlasts_the_callers_that_give_up_on_it(worker):
    restart(worker.engine, lambda _: time.sleep(0.3) or 0)

    def is_answered():
        body = {"messages": [{"role": "user", "content": "Hello"}]}
        with contextlib.suppress(requests.Timeout):
            return http(worker, "POST", "/v1/chat/completions", json=body, timeout=1).ok

    assert not is_answered()
    eventually(is_answered)


def test_an_engine_that_hangs_in_its_check_does_not_hold_up_the_next(worker):
    release = threading.Event()
    restart(worker.engine, lambda _: release.wait(120) and 0)
    try:
        with pytest.raises(requests.Timeout):
            http(worker, "GET", "/healthz", timeout=2)
        restart(worker.engine, lambda _: 0)
        assert http(worker, "GET", "/healthz", timeout=20).status_code == 200
    finally:
        release.set()
