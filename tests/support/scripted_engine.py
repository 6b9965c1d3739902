"""Stands in for vLLM on loopback, and says what a test tells it to.

A worker first checks that its engine predicts as its corrector does, so those requests get the
corrector's own logits.
"""

import json
import os
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import memshift
import numpy
from gpu_check import shapes
from support.clients import Reflected
from support.processes import Server

PIECE = 3  # characters in each event


class ScriptedEngine(ThreadingHTTPServer):
    """`script` is the answer's text, or a function of the prompt's text that gives it."""

    def __init__(self, corrector, spellings):
        super().__init__(("127.0.0.1", 0), Handler)
        self.api, self.spellings = Reflected(corrector), spellings
        self.script, self.finish_reason = "Hello.", "stop"
        self.loads = True
        self.weights = "m"  # A worker checks again when this changes.
        self.error = lambda is_handed_over: 0  # added to the logits of a check's prompt
        self.token_seconds, self.load_seconds = 0, 0  # of its own prefill, and of a hand-over
        self.held = {}  # the last prompt of each salt
        self.body, self.prompt = None, None  # of the last request
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def choices(self, body):
        if ticket := body.get("kv_transfer_params", {}).get("memshift", {}).get("ticket"):
            self.confirm(ticket, body)
        held = os.path.commonprefix([self.held.get(body["cache_salt"], []), body["prompt"]])
        self.held[body["cache_salt"]] = body["prompt"]
        time.sleep(
            self.load_seconds if ticket else self.token_seconds * (len(body["prompt"]) - len(held))
        )
        if body.get("logprobs") == 20:
            return [self.prediction(body["prompt"], self.error(bool(ticket)))]
        spelled = (self.spellings.get(t) or bytes([t % 256]) for t in body["prompt"])
        self.body, self.prompt = body, b"".join(spelled).decode()
        text = self.script(self.prompt) if callable(self.script) else self.script
        pieces = [text[at : at + PIECE] for at in range(0, len(text), PIECE)]
        reason = "length" if len(pieces) > body["max_tokens"] else self.finish_reason
        *pieces, last = pieces[: body["max_tokens"]] or [""]
        return [*({"text": piece} for piece in pieces), {"text": last, "finish_reason": reason}]

    def confirm(self, ticket, body):
        fields = body["kv_transfer_params"]["memshift"]
        own_salt = memshift.StagedKv(ticket, body["prompt"][: fields["rows"]]).cache_salt
        assert body["cache_salt"] == (fields["shared_salt"] or own_salt)
        kv = {"ticket": ticket, "cache_salt": own_salt, "shared_salt": fields["shared_salt"]}
        if self.loads:
            self.api.call("CorrectorService", "ConfirmLoad", kv=kv)

    def prediction(self, tokens, error):
        prompt = {"segments": {"parts": [{"tokens": {"ids": tokens}}]}}
        logits = numpy.array(self.api.prefill(prompt)[2].logits, dtype=float) + error
        values = logits - numpy.logaddexp.reduce(logits)
        top = {f"token_id:{token}": values[token] for token in numpy.argsort(-values)[:20]}
        name, value = next(iter(top.items()))
        logprobs = {"tokens": [name], "token_logprobs": [value], "top_logprobs": [top]}
        return {"text": "a", "logprobs": logprobs, "finish_reason": "length"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        model = {"id": "m", "root": self.server.weights, "max_model_len": 1 << 20}
        self.reply(json.dumps({"data": [model]}))

    def do_POST(self):
        choices = self.server.choices(
            json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        )
        events = (
            {"choices": [choice], "usage": {"completion_tokens": count}}
            for count, choice in enumerate(choices, 1)
        )
        self.reply("".join(f"data: {json.dumps(event)}\n\n" for event in events))

    def reply(self, text):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


def write_scripted_model(folder, template=None, special=(), feed_forward=16):
    """The smallest model that loads, with a token for each byte and each of `special`."""
    shape = shapes.Shape("scripted", "qwen3", 1, 16, feed_forward, 1, 1, 16, 512, tied=True)
    shapes.write_model(shape, folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 1 << 16}))
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for token, text in enumerate(special, 258):
        tokenizer["added_tokens"].append({"id": token, "content": text, "special": True})
        del tokenizer["model"]["vocab"][f" t{token}"]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {
        "chat_template": template or shapes.TEMPLATE,
        "bos_token": "<s>",
        "eos_token": "</s>",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return {token["id"]: token["content"].encode() for token in tokenizer["added_tokens"]}


@contextmanager
def scripted_worker(folder, template=None, special=(), name="", seconds=None):
    """A worker, whose `engine` is scripted, and the corrector behind it.

    It passes prompts through only with `seconds`, the engine's for a token and for a hand-over.
    """
    # The engine's time has no share for attention, so the model must have little.
    spellings = write_scripted_model(folder / "model", template, special, 4096 if seconds else 16)
    flags = ["--model", folder / "model", "--random-weights", "--data", folder / "data"]
    with Server("serve", *flags) as corrector, ScriptedEngine(corrector, spellings) as engine:
        flags = ["--engine", "vllm", "--engine-url", f"http://127.0.0.1:{engine.server_port}"]
        flags += ["--served-model-name", name, f"--pass-through={bool(seconds)}"]
        engine.token_seconds, engine.load_seconds = seconds or (0, 0)
        try:
            with Server("worker", "--corrector", corrector.grpc, *flags, grpc=None) as worker:
                worker.engine, worker.corrector = engine, corrector
                yield worker
        finally:
            engine.shutdown()
