import json
import subprocess

import cudabridge as cb
import numpy as np
import pytest
import safetensors.numpy
import tiny_model
from cudabridge.embed import CUDABackend, ModelError, Settings
from cudabridge.embed._backend import texts_per_gb

ODD_TEXTS = ["", "  \n", "a cat", "я 漢 🙂", "word " * 100_000, "a dog", "b"]


@pytest.fixture
def model(tmp_path):
    return tiny_model.write(tmp_path)


def backend(model, **settings):
    return CUDABackend(Settings(model=model, **settings))


def pull(moment, keys=""):
    return f"[[fault]]\nkind = 'link-drop'\non = '{moment}'\n{keys}"


@pytest.mark.parametrize(
    ("pooling", "pool", "settings", "tolerance"),
    [
        (None, np.mean, {}, 0.01),
        (None, np.mean, {"mixed_precision": True}, 0.03),
        ("cls_token", lambda states, _: states[0], {"cuda_use_pinned_memory": False}, 0.01),
        ("max_tokens", np.max, {"batch_size": 2}, 0.01),
    ],
)
def test_embeddings_are_what_numpy_computes(tmp_path, pooling, pool, settings, tolerance):
    model = tiny_model.write(tmp_path, pooling)
    ours = backend(model, normalize_embeddings=False, **settings).generate_embeddings(ODD_TEXTS)
    expected = [pool(tiny_model.token_states(text), 0) for text in ODD_TEXTS]
    assert ours.dtype == np.float32
    np.testing.assert_allclose(ours, expected, atol=tolerance)


def test_embeddings_have_length_one_and_odd_input_is_handled(model):
    embed = backend(model).generate_embeddings
    np.testing.assert_allclose(np.linalg.norm(embed(["a", "\ud800 b"]), axis=1), 1, rtol=1e-6)
    assert embed([]).shape == (0, tiny_model.WIDTH)
    with pytest.raises(TypeError, match="not one string"):
        embed("a text")
    with pytest.raises(TypeError, match="text 1 is of type NoneType"):
        embed(["a", None])


def test_settings_come_from_arguments_then_the_environment(monkeypatch):
    for name, value in {
        "MULTI_GPU": " Yes",
        "BATCH_SIZE": "7",
        "WORKERS": "3",
        "MODEL": "",
    }.items():
        monkeypatch.setenv(f"MBED_{name}", value)
    settings = Settings(workers=2)
    assert (settings.multi_gpu, settings.batch_size, settings.workers) == (True, 7, 2)
    assert settings.model.endswith("MiniLM-L6-v2")
    with pytest.raises(ValueError, match="batch_size must be a whole number from 1"):
        Settings(batch_size=0)
    monkeypatch.setenv("MBED_CUDA_DEVICE", "first")
    with pytest.raises(ValueError, match="MBED_CUDA_DEVICE must be a whole number"):
        Settings()


@pytest.mark.parametrize(
    ("config", "spoiled", "words"),
    [
        ({"model_type": "gpt2"}, None, "architecture gpt2"),
        ({"hidden_size": 64}, None, "has the shape"),
        ({"num_hidden_layers": 3}, None, "lacks 'encoder.layer.2"),
        ({}, "config.json", "cannot read .*config.json"),
        ({}, "model.safetensors", "cannot read .*model.safetensors"),
        ({}, "vocab.txt", "cannot read the tokenizer"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused_with_the_reason(tmp_path, config, spoiled, words):
    model = tiny_model.write(tmp_path, **config)
    if spoiled:
        (tmp_path / spoiled).write_text("{")
    with pytest.raises(ModelError, match=words):
        backend(model).initialize()


def test_a_vocabulary_may_come_from_an_editor(model, tmp_path):
    expected = backend(model).generate_embeddings(ODD_TEXTS)
    text = "\ufeff" + " \r\n".join(tiny_model.VOCABULARY) + "\r\n \r\n\r\n"
    (tmp_path / "vocab.txt").write_bytes(text.encode())
    np.testing.assert_array_equal(backend(model).generate_embeddings(ODD_TEXTS), expected)


def test_bfloat16_weights_are_read_and_integer_ones_refused(model, tmp_path):
    expected, file = backend(model).generate_embeddings(ODD_TEXTS), tmp_path / "model.safetensors"
    halves = {
        name: it.view(np.uint16)[..., 1::2].copy() for name, it in tiny_model.weights().items()
    }
    stored = safetensors.numpy.save(halves)
    file.write_bytes(stored)
    with pytest.raises(ModelError, match="weight is of type U16"):
        backend(model).initialize()
    end = 8 + int.from_bytes(stored[:8], "little")
    header = stored[8:end].replace(b'"U16"', b'"BF16"')
    file.write_bytes(len(header).to_bytes(8, "little") + header + stored[end:])
    np.testing.assert_allclose(backend(model).generate_embeddings(ODD_TEXTS), expected, atol=0.02)


@pytest.mark.egpu(gpu="rtx3060")
def test_batches_are_sized_from_free_vram_less_the_reserve(egpu, model):
    info = backend(model, cuda_vram_reserved_gb=4).get_info()
    assert info["batch_size"] == int((info["vram_gb"] - info["vram_used_gb"] - 4) * 128) > 900
    assert (info["compute_capability"], info["gpu_count"]) == ("8.6", 1)
    assert backend(model, cuda_vram_reserved_gb=99).current_batch_size == 1
    assert [texts_per_gb(n * 10**6) for n in (99, 100, 500, 501)] == [128, 64, 64, 32]
    assert backend(model).is_available() and not backend(model, cuda_device=1).is_available()


@pytest.mark.egpu(vram="64 MiB")
def test_a_small_gpu_halves_the_batch_up_to_three_times(egpu, tmp_path):
    # Each text needs 4 MiB between a layer's two wide products.
    model, texts = tiny_model.write(tmp_path, inner=16_384), ["a " * 100] * 128
    halving = backend(model, batch_size=16)
    embeddings = halving.generate_embeddings(texts[:16])
    assert halving.current_batch_size == 8
    np.testing.assert_allclose(
        embeddings, halving.generate_embeddings(texts[:1])[[0] * 16], atol=1e-4
    )
    halving.close()
    with pytest.raises(
        cb.OutOfMemoryError, match="16 texts does not fit, after halving .* 3 times"
    ):
        backend(model, batch_size=128).generate_embeddings(texts)


def test_a_single_text_gets_the_memory_that_earlier_batches_held(egpu, tmp_path):
    embedder, texts = backend(tiny_model.write(tmp_path, inner=16_384)), ["a " * 100] * 8
    expected, size = embedder.generate_embeddings(texts), embedder.current_batch_size
    egpu.inject("vram-pressure")
    np.testing.assert_allclose(embedder.generate_embeddings(texts[:1]), expected[:1], atol=1e-4)
    assert embedder.current_batch_size == size


def test_cached_memory_is_released_at_the_ten_thousandth_text(egpu, model):
    embedder = backend(model)
    embedder.generate_embeddings([""] * 9_999)
    before = embedder.get_info()["vram_used_gb"]
    embedder.generate_embeddings([""])
    assert embedder.get_info()["vram_used_gb"] < before


@pytest.mark.parametrize(
    ("scenario", "gpus", "left"),
    [
        (pull("kernel layer_norm 13", "for = '800 ms'"), 1, 1),
        (pull("upload 5", "for = '20 s'"), 1, 1),
        (pull("kernel layer_norm 8", "gpu = 1"), 2, 1),
        (pull("kernel layer_norm 8", "gpu = 0"), 2, 1),
    ],
)
def test_a_job_gives_the_same_embeddings_after_a_fault(egpu, model, caplog, scenario, gpus, left):
    texts, settings = tiny_model.texts(40), {"batch_size": 4, "multi_gpu": True}
    undisturbed = backend(model, **settings).generate_embeddings(texts)
    egpu.restart(scenario, gpus=gpus)
    disturbed = backend(model, **settings)
    np.testing.assert_array_equal(disturbed.generate_embeddings(texts), undisturbed)
    assert "unexpected-disconnect" in caplog.text
    assert disturbed.get_info()["gpu_count"] == left


def test_a_fault_between_calls_is_noticed_and_survived(egpu, model):
    egpu.restart(gpus=2)
    embedder = backend(model, multi_gpu=True)
    embedder.initialize()
    for is_well in (embedder.is_available, lambda: embedder.get_info()["gpu_count"] == 2):
        egpu.inject("link-drop", "100 ms")
        egpu.sleep(5)
        assert is_well()
        embedder.generate_embeddings(["a"])
    egpu.inject("link-drop", gpu=1)
    egpu.sleep(5)
    assert embedder.get_info()["gpu_count"] == 1


def test_losing_the_only_gpu_for_good_is_an_error(egpu, model):
    egpu.restart(pull("kernel pool"))
    with pytest.raises(cb.DeviceLostError):
        backend(model).generate_embeddings(["a"])


def test_two_gpus_take_less_time_than_one(egpu, model):
    def seconds(multi_gpu):
        egpu.restart(gpus=2, sm_count=1)
        embedder = backend(model, multi_gpu=multi_gpu, batch_size=8)
        embedder.initialize()
        start = egpu.time
        embedder.generate_embeddings(["a " * 60] * 64)
        return egpu.time - start

    assert seconds(True) < 0.75 * seconds(False)


@pytest.mark.parametrize("normalize", [True, False])
def test_search_is_exact_over_several_tiles(egpu, normalize):
    random = np.random.default_rng(3)
    vectors, queries = random.normal(size=(20_000, 8)), random.normal(size=(5, 8))
    searcher = CUDABackend(Settings(normalize_embeddings=normalize, use_faiss_gpu=normalize))
    searcher.build_faiss_index(vectors)
    searcher.search_faiss(queries[0], 1)
    egpu.inject("link-drop", "100 ms")
    scores, labels = searcher.search_faiss(queries, 7)
    exact = queries @ vectors.T if normalize else ((queries[:, None] - vectors) ** 2).sum(2)
    np.testing.assert_array_equal(labels, np.argsort(-exact if normalize else exact)[:, :7])
    np.testing.assert_allclose(scores, np.take_along_axis(exact, labels, 1), atol=1e-4)
    searcher.build_faiss_index(vectors[:2])
    assert searcher.search_faiss(queries, 3)[1][:, 2].tolist() == [-1] * 5


def test_the_trace_shows_copies_overlapping_compute(python, model, tmp_path):
    program = f"""
        from cudabridge.embed import CUDABackend, Settings
        CUDABackend(Settings(model={model!r}, batch_size=8)).generate_embeddings(["a " * 60] * 64)
    """
    trace = str(tmp_path / "run.trace")
    python(program, under=["egpusim", "exec", "--machine", "sm_count=1", "--trace", trace, "--"])
    shown = subprocess.check_output(
        ["egpusim", "trace", "show", "--json", "--kind", "kernel,copy", trace], text=True
    )
    records = [json.loads(line) for line in shown.splitlines()]
    kernels, copies = (
        [(it["values"]["start"], it["picoseconds"]) for it in records if it["name"] == kind]
        for kind in ("kernel", "copy")
    )
    overlapping = [
        it for it in copies if any(it[0] < end and start < it[1] for start, end in kernels)
    ]
    assert len(overlapping) >= 7
