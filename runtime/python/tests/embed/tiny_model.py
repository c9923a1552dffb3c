"""Small models with random weights, and the same arithmetic in numpy."""

import json
import math
import string

import numpy as np
import safetensors.numpy

WIDTH, INNER, HEADS, LAYERS, POSITIONS = 32, 64, 4, 2, 64
LETTERS = [*string.ascii_lowercase, "漢", "я"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *LETTERS, *(f"##{it}" for it in LETTERS)]


def weights(inner=INNER):
    random = np.random.default_rng(1)
    shapes = {
        "embeddings.word_embeddings.weight": (len(VOCABULARY), WIDTH),
        "embeddings.position_embeddings.weight": (POSITIONS, WIDTH),
        "embeddings.token_type_embeddings.weight": (2, WIDTH),
    }
    parts = {"embeddings.LayerNorm": (WIDTH,)}
    for at in (f"encoder.layer.{layer}." for layer in range(LAYERS)):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            parts[f"{at}attention.{name}"] = (WIDTH, WIDTH)
        parts[at + "intermediate.dense"], parts[at + "output.dense"] = (
            (inner, WIDTH),
            (WIDTH, inner),
        )
        parts[at + "attention.output.LayerNorm"] = parts[at + "output.LayerNorm"] = (WIDTH,)
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    made = {name: random.normal(0, shape[-1] ** -0.5, shape) for name, shape in shapes.items()}
    return {
        name: (it + name.endswith("Norm.weight")).astype(np.float32) for name, it in made.items()
    }


def write(folder, pooling=None, inner=INNER, **config):
    config = {
        "model_type": "bert",
        "hidden_size": WIDTH,
        "intermediate_size": inner,
        "num_attention_heads": HEADS,
        "num_hidden_layers": LAYERS,
    } | config
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY), encoding="utf-8")
    safetensors.numpy.save_file(weights(inner), folder / "model.safetensors")
    if pooling:
        (folder / "pool").mkdir()
        (folder / "pool/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
        (folder / "modules.json").write_text(json.dumps([{"type": "a.Pooling", "path": "pool"}]))
    return str(folder)


def texts(count, words=12):
    random = np.random.default_rng(2)
    lengths = random.integers(1, words + 1, count)
    return [" ".join("".join(random.choice(LETTERS[:26], 3)) for _ in range(n)) for n in lengths]


def token_ids(text):
    pieces = []
    for word in text.split():
        is_known = set(word) <= set(LETTERS)
        pieces += [word[0], *(f"##{it}" for it in word[1:])] if is_known else ["[UNK]"]
    return [VOCABULARY.index(it) for it in ["[CLS]", *pieces[: POSITIONS - 2], "[SEP]"]]


def token_states(text):
    ids, w = token_ids(text), weights()

    def dense(x, name):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * w[f"{name}.LayerNorm.weight"] + w[f"{name}.LayerNorm.bias"]

    rows = {"word": ids, "position": range(len(ids)), "token_type": [0]}
    x = sum(w[f"embeddings.{kind}_embeddings.weight"][list(at)] for kind, at in rows.items())
    x = norm(x.astype(np.float64), "embeddings")
    for at in (f"encoder.layer.{layer}." for layer in range(LAYERS)):
        q, k, v = (
            dense(x, f"{at}attention.self.{name}").reshape(len(ids), HEADS, -1).swapaxes(0, 1)
            for name in ("query", "key", "value")
        )
        scores = np.exp(q @ k.swapaxes(1, 2) / math.sqrt(WIDTH / HEADS))
        mixed = (scores / scores.sum(2, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
        x = norm(x + dense(mixed, at + "attention.output.dense"), at + "attention.output")
        wide = dense(x, at + "intermediate.dense")
        wide *= (1 + np.vectorize(math.erf)(wide / math.sqrt(2))) / 2
        x = norm(x + dense(wide, at + "output.dense"), at + "output")
    return x
