"""The trial of repair for recurrent layers."""

import hybrid_repair
import torch
from support.tiny_models import tiny_model


def test_composed_maps_give_the_first_layers_state_and_beat_a_sum():
    model = tiny_model("qwen3_5_text").float()
    parts = torch.randint(512, (8, 30)).tolist()
    with torch.inference_mode():
        full, composed, added = (
            hybrid_repair.repaired(model, parts[0], parts[1:], seam, composes)
            .layers[0]
            .recurrent_states[0]
            for seam, composes in [(30, True), (4, True), (4, False)]
        )
    assert torch.allclose(composed, full, atol=1e-4)
    assert not torch.allclose(added, full, atol=0.1)
    whole, composed, added = (
        hybrid_repair.divergence(model, parts, *way) for way in [(30,), (4,), (4, False)]
    )
    print(f"KL {composed:.3f} composed, and {added:.3f} added up")
    assert whole < 1e-6 < composed < added
