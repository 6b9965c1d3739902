"""The Arm build, under qemu, on a trained model."""

from types import SimpleNamespace

import pytest
from servers.engines import ROOT, model_folder
from servers.process import free_port, run_server
from support.predictions import assert_same, predict
from support.processes import MODEL

ARM = ["qemu-aarch64", "-L", ROOT / ".tools/arm", ROOT / "build-arm/bin/memshift"]


@pytest.mark.parametrize(("quantize", "bound"), [("none", 0.002), ("int8", 0.01)])
def test_it_predicts_as_this_machines_build_does(tier, tmp_path, quantize, bound):
    flags = ["--quantize", quantize, "--kv-pool", "32MiB"]
    address = f"127.0.0.1:{(port := free_port())}"
    own = ["--model", model_folder(MODEL), "--data", tmp_path / "arm", "--grpc", "127.0.0.1:0"]
    native = tier.start("serve", *flags)

    def ask(server, country):
        system = {"role": "system", "content": "Be brief."}
        return predict(server, [system, {"role": "user", "content": f"{country}'s capital?"}])[0]

    with run_server([*ARM, "serve", *flags, *own, "--http", address], port, "/healthz"):
        arm = ask(SimpleNamespace(http=address), "Peru")
    assert_same(quantize, ask(native, "Peru"), arm, ask(native, "Japan"), bound)
