"""Turns texts into token ids, on several threads."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tokenizers

from ._model import Model, ModelError, read_json

# No tokenizer needs this many characters for a token, so the rest of a huge text is not read.
_CHARACTERS_PER_TOKEN = 256
_TEXTS_PER_TASK = 64


def build(folder: Path, most_tokens: int) -> Any:
    """A tokenizer that cuts texts and pads none. Its JSON is alike in each release of the library."""
    if (folder / "vocab.txt").exists() and not (folder / "tokenizer.json").exists():
        description = _describe_word_pieces(folder)
    else:
        description = read_json(folder / "tokenizer.json")
    cut = {"max_length": most_tokens, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
    description |= {"padding": None, "truncation": cut}
    tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(description))
    # Release 1 needs this step, and transformers needs a release before it.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _describe_word_pieces(folder: Path) -> dict[str, Any]:
    lines = (folder / "vocab.txt").read_text(encoding="utf-8-sig").rstrip(" \t\n").split("\n")
    ids = {piece.rstrip(" \t"): number for number, piece in enumerate(lines)}
    lowercase = read_json(folder / "tokenizer_config.json", {}).get("do_lower_case", True)
    start, end = ([token, ids[token]] for token in ("[CLS]", "[SEP]"))
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": lowercase,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": start, "sep": end},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }


class Tokenizer:
    def __init__(self, model: Model, workers: int) -> None:
        self._workers = workers
        self._most_characters = model.most_tokens * _CHARACTERS_PER_TOKEN
        self._lowers = read_json(model.folder / "sentence_bert_config.json", {}).get(
            "do_lower_case"
        )
        try:
            self._inner = build(model.folder, model.most_tokens)
        except Exception as error:  # The library raises no narrower type.
            raise ModelError(f"cannot read the tokenizer in {model.folder}: {error}") from error
        if max(self._inner.get_vocab().values(), default=0) >= len(model.weights["words"]):
            raise ModelError(f"{model.folder}: the tokenizer has more tokens than the model")
        if not self._encode([""])[0]:
            raise ModelError(f"{model.folder}: the tokenizer adds no start or end token")

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        tasks = [texts[at : at + _TEXTS_PER_TASK] for at in range(0, len(texts), _TEXTS_PER_TASK)]
        with ThreadPoolExecutor(self._workers) as pool:
            return [ids for task in pool.map(self._encode, tasks) for ids in task]

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        # A batch of one lets go of the GIL, and gives the library's own threads nothing to share.
        return [self._inner.encode_batch([self._clean(text)])[0].ids for text in texts]

    def _clean(self, text: str) -> str:
        # A lone surrogate cannot cross into the library.
        text = text.strip()[: self._most_characters].encode(errors="replace").decode()
        return text.lower() if self._lowers else text
