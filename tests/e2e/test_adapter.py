"""An encoding adapter, from its trainer to a corrector."""

import json
import subprocess
import sys

import train_encoding_adapter as trainer
from support.clients import Reflected, chat_body, kl, note
from support.processes import binary, error_line, run
from support.prompts import chat_prompt, memory
from support.tiny_models import tiny_chat_model


def test_a_trained_adapter_lowers_the_drift_and_changes_nothing_but_chunks(tier, tmp_path, notes):
    model, file = tiny_chat_model(tmp_path / "model", "qwen3", "yarn"), tmp_path / "adapter"
    (log := tmp_path / "log").write_text(json.dumps(chat_body(*map(note, notes), "Where?")))
    command = [sys.executable, trainer.__file__, "--memshift", binary(), "--out", file]
    subprocess.run([*command, "--model", model, "--log", log, "--steps", "40"], check=True)

    def measure(*flags):
        server = tier.start("serve", *flags, model=model)
        api, prompt = Reflected(server), chat_prompt("ana", *map(memory, notes), "Where?")
        assert api.warm("ana", *notes).encoded == len(notes)
        naive, full = (
            list(api.prefill(prompt, reuse=reuse)[2].logits)
            for reuse in ({"method": "naive"}, {"mode": "MODE_FULL"})
        )
        server.stop()
        return full, kl(full, naive)

    (plain_logits, plain), (logits, adapted) = measure(), measure("--encoding-adapter", file)
    assert logits == plain_logits
    assert adapted < 0.3 * plain

    other = tiny_chat_model(tmp_path / "other", "qwen3")
    for given, message in (file, "another model"), (model / "model.safetensors", "not an encoding"):
        assert message in error_line(run("doctor", "--model", other, "--encoding-adapter", given))
