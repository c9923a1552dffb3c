"""Whatever in a model's files changes an embedding is applied or refused."""

import json

import numpy as np
import pytest
import tiny_model
from cudabridge.embed import CUDABackend, ModelError, Settings
from cudabridge.embed._tokens import describe

WHOLE, ENCODER = "config_sentence_transformers.json", "sentence_bert_config.json"
TOKENIZER, POOLING = "tokenizer_config.json", "pool/config.json"
PROMPTS = {"prompts": {"query": "q x ", "document": "d "}, "default_prompt_name": "query"}
# What release 6 saves in place of the limit.
NEW_ENCODER = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}


def backend(folder, files, normalize=False):
    model = tiny_model.write(folder, "mean_tokens")
    for name, keys in files.items():
        old = json.loads((folder / name).read_text()) if name == "config.json" else None
        (folder / name).write_text(json.dumps(old | keys if old else keys))
    return CUDABackend(Settings(model=model, normalize_embeddings=normalize))


def assert_pooled(embeddings, text, rows=slice(None)):
    np.testing.assert_allclose(
        embeddings[0], tiny_model.token_states(text)[rows].mean(0), atol=0.01
    )


@pytest.mark.parametrize(
    ("files", "kept"),
    [
        ({ENCODER: NEW_ENCODER, TOKENIZER: {"model_max_length": 5}}, "a b c"),
        ({ENCODER: {"max_seq_length": 4}, TOKENIZER: {"model_max_length": 5}}, "a b"),
        ({ENCODER: {"max_seq_length": 4, "tokenizer_args": {"model_max_length": 3}}}, "a"),
        ({"sentence_roberta_config.json": {"max_seq_length": 4}}, "a b"),
        ({TOKENIZER: {"model_max_length": 1e30}}, "a b c d e"),
        ({TOKENIZER: {"model_max_length": 4, "truncation_side": "left"}}, "d e"),
    ],
)
def test_a_text_is_cut_where_the_files_say(tmp_path, files, kept):
    assert_pooled(backend(tmp_path, files).generate_embeddings(["a b c d e"]), kept)


def test_words_after_a_huge_gap_still_count(tmp_path):
    assert_pooled(backend(tmp_path, {}).generate_embeddings(["a" + " " * 100_000 + "b"]), "a b")


def test_the_default_prompt_or_the_one_that_is_asked_for_comes_first(tmp_path):
    embed = backend(tmp_path, {WHOLE: PROMPTS}).generate_embeddings
    assert_pooled(embed(["a"]), "q x a")
    assert_pooled(embed(["a"], prompt_name="document"), "d a")
    assert_pooled(embed(["a"], prompt=""), "a")
    with pytest.raises(ValueError, match="no prompt named 'title'; it has query, document"):
        embed(["a"], prompt_name="title")


@pytest.mark.parametrize(
    ("pooling", "rows"),
    [
        ({"include_prompt": False}, slice(3, None)),
        ({"include_prompt": False, "pooling_mode": "cls"}, slice(3, 4)),
        ({"pooling_mode": "cls", "pooling_mode_mean_tokens": True}, slice(1)),
        ({"pooling_mode": ["cls"]}, slice(1)),
    ],
)
def test_pooling_takes_the_rows_that_the_files_say(tmp_path, pooling, rows):
    embedder = backend(tmp_path, {WHOLE: PROMPTS, POOLING: pooling})
    assert_pooled(embedder.generate_embeddings(["a b"]), "q x a b", rows)


def test_rows_are_truncated_before_they_are_normalised(tmp_path):
    embedder, texts = backend(tmp_path, {WHOLE: {"truncate_dim": 5}}, normalize=True), ["a", "b c"]
    expected = np.array([tiny_model.token_states(text).mean(0)[:5] for text in texts])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert embedder.get_embedding_dimension() == 5
    np.testing.assert_allclose(embedder.generate_embeddings(texts), expected, atol=0.01)


@pytest.mark.parametrize("has_description", [False, True])
@pytest.mark.parametrize(
    ("keys", "tokens"),
    [
        ({}, "e a [SEP] 漢 漢"),
        ({"strip_accents": False}, "[UNK] a [SEP] 漢 漢"),
        ({"do_lower_case": False}, "[UNK] [UNK] [SEP] 漢 漢"),
        ({"tokenize_chinese_chars": False}, "e a [SEP] 漢 ##漢"),
        ({"split_special_tokens": True}, "e a [UNK] s ##e ##p [UNK] 漢 漢"),
    ],
)
def test_the_tokenizers_keys_apply_with_either_file(tmp_path, has_description, keys, tokens):
    embedder = backend(tmp_path, {TOKENIZER: keys})
    if has_description:
        (tmp_path / "tokenizer.json").write_text(json.dumps(describe(tmp_path, {}, 9)))
    (ids,) = embedder._tokenizer.encode(["é A [SEP] 漢漢"], "")
    assert [tiny_model.VOCABULARY[it] for it in ids[1:-1]] == tokens.split()


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"config.json": {"model_type": "nomic_bert"}}, "architecture nomic_bert"),
        ({"config.json": {"is_decoder": True}}, "is_decoder"),
        ({"config.json": {"auto_map": {"AutoModel": "own.Model"}}}, "auto_map"),
        ({"adapter_config.json": {}}, "adapter"),
        ({"modules.json": [{"type": "own.Transformer"}]}, "Transformer module"),
        ({WHOLE: {"model_type": "SparseEncoder"}}, "SparseEncoder"),
        ({WHOLE: {"default_prompt_name": "query"}}, "default_prompt_name query"),
        ({WHOLE: {"truncate_dim": 0}}, "truncate_dim 0"),
        ({ENCODER: {"config_args": {"hidden_act": "silu"}}}, "activation silu"),
        ({ENCODER: {"processing_kwargs": {"text": {"max_length": 4}}}}, "processing_kwargs"),
        ({ENCODER: NEW_ENCODER | {"module_output_name": "scores"}}, "module_output_name"),
        ({ENCODER: {"do_lower_case": "false"}}, "do_lower_case"),
        ({POOLING: {"pooling_mode": ["cls", "mean"]}}, "cls and mean"),
        ({POOLING: {"pooling_mode_lasttoken": True}}, "lasttoken"),
        ({TOKENIZER: {"tokenizer_class": "BertJapaneseTokenizer"}}, "BertJapaneseTokenizer"),
        ({"added_tokens.json": {"new": len(tiny_model.VOCABULARY)}}, "more tokens than the model"),
    ],
)
def test_what_cannot_be_applied_is_refused_by_name(tmp_path, files, words):
    with pytest.raises(ModelError, match=words):
        backend(tmp_path, files).initialize()
