"""Turns texts into token ids, on several threads."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tokenizers

from ._files import ModelError, read_json, require, switch
from ._model import Model

# Nearly any text has a token in so many characters, so the rest of a huge one is seldom read.
_CHARACTERS_PER_TOKEN = 256
_TEXTS_PER_TASK = 64

_BERT_TOKENS = {f"{it}_token": f"[{it.upper()}]" for it in ("unk", "cls", "sep", "pad", "mask")}
# From the keys of tokenizer_config.json to those of a BertNormalizer.
_NORMALIZER_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def describe(folder: Path, keys: dict[str, Any], most_tokens: int) -> dict[str, Any]:
    """A tokenizer that cuts texts and pads none. Its JSON is alike in each release of the library.

    As in Transformers, the `keys` of tokenizer_config.json win over tokenizer.json.
    """
    if (folder / "vocab.txt").exists() and not (folder / "tokenizer.json").exists():
        description = _describe_word_pieces(folder, keys)
    else:
        description = read_json(folder / "tokenizer.json")
    normalizer, splitter = (description.get(it) or {} for it in ("normalizer", "pre_tokenizer"))
    for key, name in _NORMALIZER_KEYS.items():
        if normalizer.get("type") == "BertNormalizer" and keys.get(key) is not None:
            normalizer[name] = switch(folder, keys, key, False)
    if splitter.get("type") == "ByteLevel" and "add_prefix_space" in keys:
        splitter["add_prefix_space"] = switch(folder, keys, "add_prefix_space", False)
    if switch(folder, keys, "split_special_tokens", False):
        description["added_tokens"] = [
            it for it in description["added_tokens"] if not it["special"]
        ]

    stored_side = (description.get("truncation") or {}).get("direction", "right").lower()
    side = keys.get("truncation_side", stored_side)
    require(folder, "truncation_side", side, ("right", "left"))
    cut = {"max_length": most_tokens, "strategy": "LongestFirst", "stride": 0}
    return description | {"padding": None, "truncation": cut | {"direction": side.title()}}


def _describe_word_pieces(folder: Path, keys: dict[str, Any]) -> dict[str, Any]:
    # Others, such as the Japanese one, split words in ways of their own.
    kind = str(keys.get("tokenizer_class") or "BertTokenizer").removesuffix("Fast")
    require(folder, "tokenizer_class", kind, ("BertTokenizer", "DistilBertTokenizer"))
    lines = (folder / "vocab.txt").read_text(encoding="utf-8-sig").rstrip(" \t\n").split("\n")
    ids = {piece.rstrip(" \t"): number for number, piece in enumerate(lines)}
    special = {key: _content(keys.get(key) or usual) for key, usual in _BERT_TOKENS.items()}
    for key in ("unk_token", "cls_token", "sep_token"):
        if special[key] not in ids:
            raise ModelError(f"vocab.txt lacks {special[key]}")
    start, end = ([special[key], ids[special[key]]] for key in ("cls_token", "sep_token"))
    return {
        "version": "1.0",
        "added_tokens": _added_tokens(folder, keys, ids, list(special.values())),
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": True,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": start, "sep": end},
        "model": {
            "type": "WordPiece",
            "unk_token": special["unk_token"],
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else str(token["content"])


def _added_tokens(
    folder: Path, keys: dict[str, Any], ids: dict[str, int], special: list[str]
) -> list[dict[str, Any]]:
    """The tokens that are found in a text whole, before it is split into words."""
    for key in ("additional_special_tokens", "extra_special_tokens"):
        more = keys.get(key) or []
        special = special + list(map(_content, more.values() if isinstance(more, dict) else more))
    added = read_json(folder / "added_tokens.json", {})
    tokens = {}
    for content, number in ({it: ids[it] for it in special if it in ids} | added).items():
        is_special = content in special
        tokens[number] = {"content": content, "special": is_special, "normalized": not is_special}
    tokens |= {int(number): it for number, it in keys.get("added_tokens_decoder", {}).items()}
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    return [plain | tokens[number] | {"id": number} for number in sorted(tokens)]


class Tokenizer:
    def __init__(self, model: Model, workers: int) -> None:
        self._workers, self._most_tokens = workers, model.most_tokens
        self._pipeline = model.pipeline
        try:
            description = describe(model.folder, model.pipeline.tokenizer, model.most_tokens)
            inner: Any = tokenizers.Tokenizer.from_str(json.dumps(description))
            # Release 1 needs this step, and transformers needs a release before it.
            self._inner = inner.compile() if hasattr(inner, "compile") else inner
        except Exception as error:  # The library raises no narrower type.
            raise ModelError(f"cannot read the tokenizer in {model.folder}: {error}") from error
        self._keeps_start = description["truncation"]["direction"] == "Right"
        if max(self._inner.get_vocab().values(), default=0) >= len(model.weights["words"]):
            raise ModelError(f"{model.folder}: the tokenizer has more tokens than the model")
        if not 0 < len(self._ids("")) < model.most_tokens:
            raise ModelError(
                f"{model.folder}: the tokenizer adds no start or end token, or they fill the limit"
            )
        if any(self._inner.encode_batch(["a"])[0].type_ids):
            raise ModelError(f"{model.folder}: the tokenizer gives a single text a second type")

    def encode(self, texts: Sequence[str], prompt: str) -> list[list[int]]:
        def encode_some(start: int) -> list[list[int]]:
            return [self._ids(prompt + text) for text in texts[start : start + _TEXTS_PER_TASK]]

        with ThreadPoolExecutor(self._workers) as pool:
            tasks = pool.map(encode_some, range(0, len(texts), _TEXTS_PER_TASK))
            return [ids for task in tasks for ids in task]

    def unpooled_tokens(self, prompt: str) -> int:
        """How many of each text's first tokens are left out of pooling: all but the prompt's end."""
        return len(self._ids(prompt)) - 1 if prompt and not self._pipeline.pools_prompt else 0

    def _ids(self, text: str) -> list[int]:
        characters = self._most_tokens * _CHARACTERS_PER_TOKEN
        while True:
            part = text[:characters] if self._keeps_start else text[-characters:]
            # A lone surrogate cannot cross into the library.
            part = part.encode(errors="replace").decode()
            # A batch of one lets go of the GIL, and gives the library's threads nothing to share.
            batch = [part.lower() if self._pipeline.lowercases else part]
            ids: list[int] = self._inner.encode_batch(batch)[0].ids
            if len(ids) == self._most_tokens or characters >= len(text):
                return ids
            characters *= 4
