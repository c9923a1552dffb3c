"""all-MiniLM-L6-v2 against ONNX Runtime, and search against FAISS."""

import sys
from pathlib import Path

import faiss
import numpy as np
import pytest
from cudabridge.embed import CUDABackend, Settings

sys.path.append(str(Path(__file__).parents[2] / "benches/embed"))
from reference import OnnxModel

TEXTS = [
    "The cable came out during the upload.",
    "A plug was pulled while data was being sent.",
    "",
    "Кошка спит на тёплой видеокарте.",
    "显卡通过雷电接口连接。",
    "بطاقة الرسوميات ساخنة 🙂",
    "Bread wants flour, water, salt and time. " * 2000,
]


@pytest.mark.parametrize(("mixed_precision", "least"), [(False, 0.9999), (True, 0.999)])
def test_embeddings_match_onnx_runtime(egpu, mixed_precision, least):
    ours = CUDABackend(Settings(mixed_precision=mixed_precision)).generate_embeddings(TEXTS)
    cosine = (ours * OnnxModel(threads=1).embed(TEXTS)).sum(1).min()
    print(f"the least cosine is {cosine:.7f}")
    assert cosine >= least


@pytest.mark.parametrize(
    ("normalize", "flat"), [(True, faiss.IndexFlatIP), (False, faiss.IndexFlatL2)]
)
@pytest.mark.parametrize("count", [6, 3000])
def test_search_matches_faiss(egpu, normalize, flat, count):
    random = np.random.default_rng(1)
    vectors, queries = (random.normal(size=(rows, 384)).astype(np.float32) for rows in (count, 300))
    theirs, ours = flat(384), CUDABackend(Settings(normalize_embeddings=normalize))
    theirs.add(vectors)
    ours.build_faiss_index(vectors)
    (scores, labels), expected = ours.search_faiss(queries, 10), theirs.search(queries, 10)
    np.testing.assert_allclose(scores, expected[0], rtol=1e-4, atol=1e-4)
    # Rounding may order two nearly equal scores either way.
    assert (labels == expected[1]).mean() > 0.998
