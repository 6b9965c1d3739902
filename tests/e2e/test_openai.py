"""The built-in worker, through the official client."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.openai_contract import OpenAiContract


class TestBuiltInWorker(OpenAiContract):
    @pytest.fixture
    def worker(self, serve):
        return serve

    def test_a_stream_goes_on_between_the_layers_of_a_long_prefill(self, ask, api):
        """Counts tokens against the prefill's own blocks, so no clock decides."""
        stream = ask("Count.", stream=True, logit_bias={"260": 100}, max_completion_tokens=4000)
        tokens = [next(stream)]

        def prefill():
            call, request = api.method("CorrectorService", "Prefill")
            prompt = {"segments": {"parts": [{"text": "word " * 1200}]}}
            messages = call(request(prompt=prompt, reuse={"mode": "MODE_FULL"}))
            return {m.block.layer: len(tokens) for m in messages if m.HasField("block")}

        with stream, ThreadPoolExecutor(1) as pool:
            seen = pool.submit(prefill)
            while not seen.done():
                tokens.append(next(stream))
        # How many come depends on the machine. Without a share of the time there would be none.
        assert seen.result()[25] - seen.result()[5] >= 3
