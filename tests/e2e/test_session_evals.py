"""`eval sessions`, `eval history`, `bench sessions` and the head's trainer, on a real model."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
import train_retention_head as trainer
from safetensors.torch import save_file
from support.agent import transcript, turn
from support.processes import MODEL, binary, error_line, run


@pytest.fixture
def runs(tmp_path):
    # The last call repeats the first, which is then far back.
    records = [{"task_id": i, "traj": transcript(2, i) + transcript(1, i)[1:]} for i in range(3)]
    (tmp_path / "runs.json").write_text(json.dumps(records))
    return ["--model", MODEL, "--data", tmp_path / "runs.json"]


def report(*arguments):
    result = run(*arguments, "--json", timeout=600)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_sessions_scores_each_rule_against_the_unpruned_run(runs, tmp_path):
    flags = ["--kv-budget", "120", "--tasks", "0,2", "--out", tmp_path]
    found = report("eval", "sessions", *runs, *flags, "--methods", "default,streamingllm")
    full, default, recent = found["methods"].values()
    assert (full["cases"], full["kl"], found["values"]) == (2, 0, 4)
    assert full["argument_recall"] > 0.5
    assert 0 < 10 * default["kl"] < recent["kl"]
    assert default["copied"] == full["copied"]
    assert default["peak_rows"] <= 120 < full["peak_rows"]
    assert default["kv_reads"] < full["kv_reads"]
    assert default["tokens_reused"] == 1
    plot = ElementTree.parse(Path(found["report"]).with_suffix(".svg"))
    assert len(plot.findall("{*}circle")) == 2
    assert "has no task 7" in error_line(run("eval", "sessions", *runs, "--tasks", "7"))
    assert "long enough" in error_line(run("eval", "sessions", *runs))


def test_history_compares_repair_with_moving_alone(runs):
    methods = report("eval", "history", *runs, "--min-history", "200", "--limit", "1")["methods"]
    assert 0 < methods["default"]["kl"] < methods["naive"]["kl"]


def test_the_bench_counts_fewer_reads_when_pruned():
    sizes = ["--tokens", "700", "--kv-budget", "250", "--max-tokens", "4", "--rounds", "1"]
    found = report("bench", "sessions", "--model", MODEL, *sizes)
    assert found["pruned"]["prompt_tokens"] == found["unpruned"]["prompt_tokens"] > 600
    assert found["pruned"]["kv_reads"] < 0.6 * found["unpruned"]["kv_reads"]
    assert found["resumed"]["fresh_tokens"] < 0.2 * found["prefilled"]["fresh_tokens"]


def test_a_head_starts_as_the_rule_and_scores_alike_in_both_languages(runs, tier, tmp_path):
    assert sum(p.numel() for p in trainer.Head(128).parameters()) == 214_274
    path = tmp_path / "head.safetensors"
    flags = [*runs, "--kv-budget", "120", "--limit", "1"]
    command = [sys.executable, trainer.__file__, "--memshift", binary(), "--out", path]
    subprocess.run([*command, "--epochs", "0", *flags], check=True)
    examples = trainer.make_examples(binary(), [*flags, "--retention-head", path])
    assert all(torch.equal(example.served, example.rule) for example in examples)

    examples = [example for example in examples if example.labels.any()]
    head = trainer.train(examples, epochs=30)
    metadata = {"format": "memshift retention head 1", "model_fingerprint": examples[0].fingerprint}
    save_file(head.state_dict(), path, metadata)
    for example in trainer.make_examples(binary(), [*flags, "--retention-head", path]):
        assert (example.served - example.rule).abs().max() > 0.5
        torch.testing.assert_close(head(example), example.served, rtol=1e-3, atol=1e-3)

    server = tier.start("serve", "--retention-head", path)
    options = {"session": "s", "kv_budget": 120, "retention": "intentkv-learned"}
    assert turn(server, "ana", transcript(3)[:-1], **options)["memshift"]["live_tokens"] == 120
    options |= {"session": "t", "retention": "recall-learned"}
    assert turn(server, "ana", transcript(3)[:-1], **options)["memshift"]["paged_tokens"] > 100
    attended = trainer.make_examples(binary(), [*flags, "--retention", "recall-learned"])
    assert attended
    assert all(0 < example.labels.mean() < 1 for example in attended)
    save_file(head.state_dict(), path, metadata | {"model_fingerprint": "00"})
    assert "another model" in error_line(run("eval", "sessions", *flags, "--retention-head", path))
