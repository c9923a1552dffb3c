"""Reads a BERT-family model from a folder or the hub into one form, on the host."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors
from numpy.typing import NDArray

from . import _pipeline
from ._files import ModelError, count, read_json, require, switch
from ._pipeline import Pipeline

Floats = NDArray[np.float32]

_FILES = ["*.json", "vocab.txt", "model.safetensors"]
# numpy has no bfloat16, which is the upper half of a float32.
_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}

# RoBERTa counts positions from just past its padding token.
_ROBERTAS = ("roberta", "xlm-roberta", "camembert")
_ARCHITECTURES = ("bert", "distilbert", *_ROBERTAS)

# From the names in older files and in DistilBERT's to BERT's.
_RENAMED = [
    (r"^(bert|distilbert|roberta)\.", ""),
    (r"\.gamma$", ".weight"),
    (r"\.beta$", ".bias"),
    (r"^transformer\.", "encoder."),
    (r"\.q_lin\.", ".self.query."),
    (r"\.k_lin\.", ".self.key."),
    (r"\.v_lin\.", ".self.value."),
    (r"\.out_lin\.", ".output.dense."),
    (r"\.sa_layer_norm\.", ".attention.output.LayerNorm."),
    (r"\.ffn\.lin1\.", ".intermediate.dense."),
    (r"\.ffn\.lin2\.", ".output.dense."),
    (r"\.output_layer_norm\.", ".output.LayerNorm."),
]
_DISTILBERT_KEYS = {
    "dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "n_heads": "num_attention_heads",
    "n_layers": "num_hidden_layers",
    "activation": "hidden_act",
}
_ACTIVATIONS = ("gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "relu")


@dataclass(frozen=True)
class Model:
    """`weights` has `words`, `positions`, and `<part>.weight` and `.bias` for `norm` and for each
    layer's `<n>.qkv`, `<n>.merge`, `<n>.norm1`, `<n>.expand`, `<n>.contract` and `<n>.norm2`."""

    folder: Path
    width: int
    inner_width: int
    heads: int
    layers: int
    epsilon: float
    uses_relu: bool
    pipeline: Pipeline
    most_tokens: int
    columns: int
    """Of an embedding."""
    parameters: int
    weights: dict[str, Floats]


def load(name: str | os.PathLike[str]) -> Model:
    folder = Path(name).expanduser()
    if not folder.is_dir():
        # The architecture is known before any weights are fetched.
        _config(_fetch(name, ["config.json"]), name, {})
        folder = _fetch(name, _FILES)
    try:
        pipeline = _pipeline.read(folder)
        config = _config(folder, name, pipeline.config)
        return _assemble(folder, config, pipeline, _tensors(folder / "model.safetensors"))
    except ModelError:
        raise
    except KeyError as error:
        raise ModelError(f"{name} lacks {error}") from None
    except (TypeError, ValueError) as error:
        raise ModelError(f"{name} has a setting of the wrong type: {error}") from None


def _fetch(name: str | os.PathLike[str], patterns: list[str]) -> Path:
    try:
        return Path(huggingface_hub.snapshot_download(os.fspath(name), allow_patterns=patterns))
    except Exception as error:  # The hub's client raises those of its HTTP library too.
        raise ModelError(f"{name} is not a folder, and the hub cannot give it: {error}") from error


def _config(folder: Path, name: object, replacements: dict[str, Any]) -> dict[str, Any]:
    config: dict[str, Any] = read_json(folder / "config.json") | replacements
    require(name, "architecture", config.get("model_type"), _ARCHITECTURES)
    if config["model_type"] == "distilbert":
        config |= {new: config[old] for old, new in _DISTILBERT_KEYS.items() if old in config}
        config.pop("layer_norm_eps", None)
    require(name, "activation", config.get("hidden_act", "gelu"), _ACTIVATIONS)
    positions = config.get("position_embedding_type", "absolute")
    require(name, "position embedding", positions, ["absolute"])
    if switch(name, config, "is_decoder", False) or switch(name, config, "is_causal", False):
        raise ModelError(f"{name} has causal attention (is_decoder), which is not supported")
    for key in ("auto_map", "quantization_config", "transformers_weights"):
        if config.get(key):
            raise ModelError(f"{name} has {key} in its config.json, which is not supported")
    return config


def _tensors(path: Path) -> dict[str, Floats]:
    try:
        stored = safetensors.deserialize(path.read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise ModelError(f"cannot read {path}: {error}") from None
    tensors = {}
    for name, tensor in stored:
        if tensor["dtype"] not in _FLOATS:
            if name.endswith(".weight"):
                raise ModelError(f"{path}: {name} is of type {tensor['dtype']}, not a plain float")
            continue
        values = np.frombuffer(tensor["data"], _FLOATS[tensor["dtype"]]).reshape(tensor["shape"])
        if tensor["dtype"] == "BF16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
        for pattern, replacement in _RENAMED:
            name = re.sub(pattern, replacement, name)
        tensors[name] = values.astype(np.float32, copy=False)
    return tensors


def _assemble(
    folder: Path, config: dict[str, Any], pipeline: Pipeline, tensors: dict[str, Floats]
) -> Model:
    width, inner, heads = (
        config[key] for key in ("hidden_size", "intermediate_size", "num_attention_heads")
    )
    if heads < 1 or width % heads:
        raise ModelError(f"{folder}: {heads} heads cannot share a width of {width}")

    def take(name: str, *shape: int) -> Floats:
        tensor = tensors[name]
        if tensor.shape != tuple(len(tensor) if side < 0 else side for side in shape):
            raise ModelError(f"{folder}: {name} has the shape {tensor.shape}, against config.json")
        return tensor

    positions = take("embeddings.position_embeddings.weight", -1, width)
    if config["model_type"] in _ROBERTAS:
        positions = positions[config.get("pad_token_id", 1) + 1 :]
    if config["model_type"] != "distilbert":
        # A single text is all of the first type.
        positions = positions + take("embeddings.token_type_embeddings.weight", -1, width)[0]
    weights = {
        "words": take("embeddings.word_embeddings.weight", -1, width),
        "positions": positions,
    }

    def join(part: str, sources: list[str], *shape: int) -> None:
        for suffix, sides in ((".weight", shape), (".bias", shape[:1])):
            weights[part + suffix] = np.concatenate([take(it + suffix, *sides) for it in sources])

    join("norm", ["embeddings.LayerNorm"], width)
    for layer in range(config["num_hidden_layers"]):
        at = f"encoder.layer.{layer}"
        projections = [f"{at}.attention.self.{name}" for name in ("query", "key", "value")]
        join(f"{layer}.qkv", projections, width, width)
        join(f"{layer}.merge", [f"{at}.attention.output.dense"], width, width)
        join(f"{layer}.norm1", [f"{at}.attention.output.LayerNorm"], width)
        join(f"{layer}.expand", [f"{at}.intermediate.dense"], inner, width)
        join(f"{layer}.contract", [f"{at}.output.dense"], width, inner)
        join(f"{layer}.norm2", [f"{at}.output.LayerNorm"], width)
    limit = count(folder, pipeline.tokenizer, "model_max_length")
    return Model(
        folder=folder,
        width=width,
        inner_width=inner,
        heads=heads,
        layers=config["num_hidden_layers"],
        epsilon=float(config.get("layer_norm_eps", 1e-12)),
        uses_relu=config.get("hidden_act") == "relu",
        pipeline=pipeline,
        most_tokens=min(limit or len(positions), len(positions)),
        columns=min(pipeline.most_columns or width, width),
        parameters=sum(tensor.size for tensor in weights.values()),
        weights=weights,
    )
