"""What the files of Sentence Transformers say must happen before and after the encoder.

Every key that changes an embedding is applied or refused. The facts are those of release 6.3.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._files import ModelError, count, read_json, require, switch

_POOLINGS = ("mean", "cls", "max")
_OLD_POOLING_KEYS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}

# Early releases named the encoder's file after its architecture.
_ENCODER_FILES = [
    f"sentence_{it}_config.json"
    for it in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_PLAIN_ENCODER = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
# These say only how PyTorch is to do the work.
_HINTS = (
    "unpad_inputs",
    "backend",
    "trust_remote_code",
    "attn_implementation",
    "add_pooling_layer",
)


@dataclass(frozen=True)
class Pipeline:
    config: dict[str, Any]
    """Keys that replace those of config.json."""
    tokenizer: dict[str, Any]
    """The keys of tokenizer_config.json, with those that replace them."""
    lowercases: bool
    prompts: dict[str, str]
    default_prompt: str
    pooling: str
    pools_prompt: bool
    most_columns: int | None


def read(folder: Path) -> Pipeline:
    if (folder / "adapter_config.json").exists():
        raise ModelError(f"{folder} has a PEFT adapter, which is not supported: merge it first")
    whole = read_json(folder / "config_sentence_transformers.json", {})
    kind = whole.get("model_type", "SentenceTransformer")
    require(folder, "model_type", kind, ["SentenceTransformer"])
    prompts = {name: text or "" for name, text in dict(whole.get("prompts") or {}).items()}
    if not all(isinstance(text, str) for text in prompts.values()):
        raise ModelError(f"{folder} has a prompt that is not a text")
    default = whole.get("default_prompt_name")
    require(folder, "default_prompt_name", default, [None, *prompts])

    encoder: dict[str, Any] = next(
        filter(None, (read_json(folder / it, {}) for it in _ENCODER_FILES)), {}
    )

    def arguments(new_name: str, old_name: str) -> dict[str, Any]:
        given = encoder.pop(new_name, None)
        return dict(encoder.pop(old_name, given) or {})

    tokenizer = read_json(folder / "special_tokens_map.json", {})
    tokenizer |= read_json(folder / "tokenizer_config.json", {})
    if limit := count(folder, encoder, "max_seq_length"):
        tokenizer["model_max_length"] = limit
    tokenizer |= arguments("processor_kwargs", "tokenizer_args")
    config, loading = (
        arguments("config_kwargs", "config_args"),
        arguments("model_kwargs", "model_args"),
    )
    for key, value in (encoder | loading).items():
        if key not in ("max_seq_length", "do_lower_case", *_HINTS) and value not in (None, {}):
            require(folder, key, value, [_PLAIN_ENCODER.get(key)])

    pooling = _pooling_keys(folder)
    return Pipeline(
        config=config,
        tokenizer=tokenizer,
        lowercases=switch(folder, encoder, "do_lower_case", False),
        prompts=prompts,
        default_prompt=prompts.get(default, ""),
        pooling=_pooling_mode(folder, pooling),
        pools_prompt=switch(folder, pooling, "include_prompt", True),
        most_columns=count(folder, whole, "truncate_dim"),
    )


def _pooling_keys(folder: Path) -> dict[str, Any]:
    keys = {}
    for module in read_json(folder / "modules.json", []):
        package, _, kind = str(module["type"]).rpartition(".")
        if kind == "Pooling":
            keys = read_json(folder / module["path"] / "config.json")
        elif kind == "Transformer" and package.startswith("sentence_transformers"):
            if module.get("path") not in ("", ".", None):
                raise ModelError(
                    f"{folder} has its encoder in {module['path']}, and not at the top"
                )
        elif kind != "Normalize":
            raise ModelError(f"{folder} has a {kind} module, which is not supported ({package})")
    return keys


def _pooling_mode(folder: Path, keys: dict[str, Any]) -> str:
    """The newer key wins over the older switches. With neither it is the mean."""
    named = keys.get("pooling_mode")
    if named is None:
        prefix = "pooling_mode_"
        switches = [key for key in keys if key.startswith(prefix)]
        on = [key.removeprefix(prefix) for key in switches if switch(folder, keys, key, False)]
        named = [_OLD_POOLING_KEYS.get(it, it) for it in on] or "mean"
    modes = [str(it) for it in (named if isinstance(named, list) else [named])]
    if len(modes) != 1 or modes[0] not in _POOLINGS:
        raise ModelError(f"{folder} pools by {' and '.join(modes)}, which is not supported")
    return modes[0]
