"""Each reuse method as its formula, over a plain Llama in numpy. Rows hold K, then V."""

import math

import numpy as np


class Llama:
    def __init__(self, model):
        self.config = model.config
        self.weights = {name: w.double().numpy() for name, w in model.state_dict().items()}
        self.layers = self.config.num_hidden_layers

    def norm(self, x, name):
        scale = np.sqrt((x * x).mean(-1, keepdims=True) + self.config.rms_norm_eps)
        return x / scale * self.weights[f"model.{name}.weight"]

    def linear(self, x, name):
        name = f"model.{name}"
        return x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def heads(self, x, positions=None):
        dim = self.config.head_dim
        x = x.reshape(len(x), -1, dim)
        if positions is not None:
            turn = np.exp(1j * np.outer(positions, 1e4 ** (-np.arange(0, dim, 2) / dim)))
            z = (x[..., : dim // 2] + 1j * x[..., dim // 2 :]) * turn[:, None]
            x = np.concatenate([z.real, z.imag], -1)
        return x.repeat(self.config.num_attention_heads // x.shape[1], axis=1)

    def run(self, tokens, computed, fill=lambda layer, kv: None):
        """`fill` writes the other rows. Returns the last logits, the KV and keys' attention."""
        x = self.weights["model.embed_tokens.weight"][np.array(tokens)[computed]]
        everywhere = np.arange(len(tokens))
        all_kv, mass = [], 0
        for layer in range(self.layers):
            at = f"layers.{layer}."
            h = self.norm(x, at + "input_layernorm")
            q, k, v = (self.linear(h, f"{at}self_attn.{part}_proj") for part in "qkv")
            kv = np.zeros((len(tokens), 2, k.shape[1]))
            kv[computed] = np.stack([k, v], 1)
            fill(layer, kv)
            all_kv.append(kv)
            keys = self.heads(kv[:, 0], everywhere).transpose(1, 2, 0)
            scores = self.heads(q, computed).transpose(1, 0, 2) @ keys
            weights = np.exp(scores / self.config.head_dim**0.5)
            weights *= everywhere <= np.array(computed)[:, None]
            weights /= weights.sum(-1, keepdims=True)
            mass = mass + weights.sum((0, 1))
            out = (weights @ self.heads(kv[:, 1]).transpose(1, 0, 2)).transpose(1, 0, 2)
            x = x + self.linear(out.reshape(len(x), -1), at + "self_attn.o_proj")
            h = self.norm(x, at + "post_attention_layernorm")
            gate, up = (self.linear(h, f"{at}mlp.{part}_proj") for part in ("gate", "up"))
            x = x + self.linear(gate / (1 + np.exp(-gate)) * up, at + "mlp.down_proj")
        return self.norm(x[-1], "norm") @ self.weights["lm_head.weight"].T, np.array(all_kv), mass


def top(scores, count, chosen=()):
    others = [j for j in np.argsort(-scores, kind="stable") if j not in chosen]
    return sorted([*chosen, *others[: count - len(chosen)]])


class Repair:
    """One prompt, short enough for one regression. Reused tokens count through its notes."""

    def __init__(self, model, context, prompt, notes, ratio):
        self.model, self.prompt, self.ratio = model, prompt, ratio
        self.at = np.concatenate([first + np.arange(size) for first, size in notes])
        self.note = np.repeat(np.arange(len(notes)), [size for _, size in notes])
        self.notes = [np.flatnonzero(self.note == i) for i in range(len(notes))]
        self.fresh = sorted(set(range(len(prompt))) - set(self.at))
        encoded = [self.full(context + prompt[first : first + size]) for first, size in notes]
        self.stored = np.concatenate([kv[:, len(context) :] for kv in encoded], 1)
        self.true = self.full(prompt)[:, self.at]
        self.divergence = np.linalg.norm(self.true[1] - self.stored[1], axis=-1)
        self.attention = self.run([], None)[2][self.at]

    def full(self, tokens):
        return self.model.run(tokens, list(range(len(tokens))))[1]

    def run(self, probes, correct, scouted=False):
        """`correct` takes a layer and the residuals, of which it may read only the probes'."""
        others = sorted(set(range(len(self.at))) - set(probes))

        def fill(layer, kv):
            rows = self.true[layer] if scouted and layer <= 1 else self.stored[layer]
            if correct and not (scouted and layer <= 1):
                rows = rows + correct(layer, kv[self.at] - rows)
            kv[self.at[others]] = rows[others]

        return self.model.run(self.prompt, sorted([*self.fresh, *self.at[list(probes)]]), fill)

    def count(self, tokens, share=1):
        return math.ceil(round(share * self.ratio * len(tokens), 9))

    def even(self, share=1):
        sizes = [(note, self.count(note, share)) for note in self.notes]
        return [note[(2 * i + 1) * len(note) // (2 * b)] for note, b in sizes for i in range(b)]

    def most_divergent(self, note, side):
        return note[top(self.divergence[note, side], self.count(note))]

    def need(self):
        tokens = np.array(self.prompt)[self.at]
        words = np.unique(self.prompt[self.at[-1] + 1 :][-64:])
        is_word = tokens[:, None] == words
        has_word = np.array([is_word[note].any(0) for note in self.notes])
        many = len(self.notes) + 1
        rarity = np.log(many / np.maximum(has_word.sum(0), 1)) / np.log(many)
        relevance = has_word @ rarity
        behind = (self.at[:, None] - self.at) * (self.note[:, None] == self.note)
        to_end = 20 + len(self.prompt) - self.at
        cued = (
            to_end**-0.57
            * (20 + self.at - self.at[0]) ** -0.76
            * (1 + ((behind > 0) * 0.9**behind) @ is_word @ rarity) ** 0.73
            * np.exp(
                0.71 * np.exp(-behind.max(1) / 20)
                + np.exp((self.at - self.at[-1]) / 10)
                + 0.35 * is_word.any(1)
                + 1.25 * (behind == 1) @ is_word @ rarity
                + 0.54 * relevance[self.note] / relevance.max()
            )
        )
        return 0.6 * cued / cued.sum() + 0.4 / to_end / (1 / to_end).sum()

    def covering(self):
        tokens = np.array(self.prompt)[self.at]
        before = np.where(np.diff(self.note, prepend=-1) == 0, np.roll(tokens, 1), -1)
        repeats = (tokens[:, None] == tokens) & (before[:, None] == before)
        same_note = self.note[:, None] == self.note
        met = 0.5 * repeats + 0.05 * same_note
        np.fill_diagonal(met, 1)
        need = self.need()
        probes = []
        for _ in range(self.count(self.at)):
            gains = met @ need
            gains[probes] = -1
            probes.append(gains.argmax())
            need = need * (1 - 0.5 * repeats[probes[-1]]) * (1 - 0.05 * same_note[probes[-1]])
            need[probes[-1]] = 0
        return sorted(probes)

    def probes(self, method):
        count = self.count(self.at)
        return {
            "naive": list,
            "epic": lambda: [j for note in self.notes for j in note[: self.count(note)]],
            "cacheblend": lambda: top(self.divergence[:, 1], count),
            "prophetkv": lambda: top(self.attention, count),
            "agentkvshift": lambda: sorted(
                {j for n in self.notes for side in (0, 1) for j in self.most_divergent(n, side)}
            ),
            "shift": self.even,
            "fit": self.even,
            "mix": lambda: top(self.attention, count, self.even(0.5)),
            "cover": self.covering,
        }[method]()

    def means(self, samples, weights):
        def correct(layer, residuals):
            offsets = [[residuals[samples(n, s), s].mean(0) for s in (0, 1)] for n in self.notes]
            return weights * np.array(offsets)[self.note]

        return correct

    def regression(self, probes, kernel, ridge, feature_layer=None):
        def correct(layer, residuals):
            x = self.stored[layer if feature_layer is None else feature_layer]
            x = x - x.mean(0)
            x = (x / x.std((0, 2), keepdims=True)).reshape(len(x), -1)
            x /= np.linalg.norm(x, axis=1, keepdims=True)
            k = kernel(
                np.maximum(x @ x[probes].T, 0),
                self.note[:, None] == self.note[probes],
                abs(self.at[:, None] - self.at[probes]),
            )
            weights = k @ np.linalg.inv(k[probes] + ridge * np.eye(len(probes)))
            return np.tensordot(weights, residuals[probes], 1)

        return correct

    def logits(self, method, probes, samples=None):
        """`samples` are agentkvshift's, by note and side, and count from their note's start."""

        def fit(c, s, d):
            return 0.3 * s + c**2 + 0.5 * s * c

        def cover(c, s, d):
            alike = c**2 * (0.6 + 0.8 * np.exp(-d / 300))
            return alike + s * (0.1 + 0.3 * c + 0.2 * np.exp(-d / 4))

        def divergent_probes(note, side):
            return note[samples[self.note[note[0]]][side]]

        correct = {
            "agentkvshift": self.means(divergent_probes, np.minimum(self.divergence, 1)[..., None]),
            "shift": self.means(lambda note, side: np.intersect1d(note, probes), 1),
            "fit": self.regression(probes, fit, 0.3),
            "mix": self.regression(probes, fit, 0.3),
            "cover": self.regression(probes, cover, 0.25, self.model.layers // 2),
        }.get(method)
        return self.run(probes, correct, scouted=method in ("cacheblend", "agentkvshift"))[0]

    def cost(self, method, probes):
        scout = 1 / self.model.layers if method in ("cacheblend", "agentkvshift") else 0
        question = len(self.fresh) if method in ("prophetkv", "mix") else 0
        return scout + (question + len(probes)) / len(self.at)
