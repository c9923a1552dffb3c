"""Exact search: a matrix product gives each query's scores, and a kernel keeps the best."""

import struct

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._device import Buffer, Context
from ._encoder import ptx
from ._model import Floats

# One step scores this many queries against this many vectors.
_QUERIES, _VECTORS = 256, 16_384
# What FAISS gives where there are fewer than k vectors.
_NO_MATCH = (np.finfo(np.float32).min, -1)
_MATCH = np.dtype([("score", np.float32), ("label", np.int32)])


def _matrix(values: ArrayLike, what: str) -> Floats:
    matrix = np.array(values, np.float32, ndmin=2, order="C")
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise ValueError(f"{what} must be a matrix with one vector in each row, not {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise ValueError(f"{what} hold a NaN or an infinity")
    return matrix


def _upload(context: Context, values: NDArray[np.generic]) -> Buffer:
    buffer = context.allocate(values.nbytes)
    context.upload(buffer.address, values)
    return buffer


class Index:
    """Ranks by inner product, or else by squared distance, as FAISS's flat indexes do."""

    def __init__(self, embeddings: ArrayLike, by_inner_product: bool, stays_on_gpu: bool) -> None:
        vectors = _matrix(embeddings, "the embeddings")
        self.ntotal, self.d = vectors.shape
        self._by_inner_product, self._stays_on_gpu = by_inner_product, stays_on_gpu
        # The nearest x to q has the highest 2 q.x - x.x, which is a product of one more column.
        self._vectors = vectors if by_inner_product else np.c_[2 * vectors, -(vectors**2).sum(1)]
        self._kept: dict[int, Buffer] = {}

    def search(
        self, context: Context, queries: ArrayLike, k: int
    ) -> tuple[Floats, NDArray[np.int64]]:
        given = _matrix(queries, "the queries")
        if given.shape[1] != self.d:
            raise ValueError(
                f"the queries have {given.shape[1]} dimensions, and the index {self.d}"
            )
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}")
        rows = given if self._by_inner_product else np.c_[given, np.ones(len(given), np.float32)]
        matches = np.full((len(rows), k), np.array(_NO_MATCH, _MATCH))
        if len(rows) and self.ntotal:
            matches[:, : self.ntotal] = self._rank(context, rows, matches[:, : self.ntotal].copy())
        scores = matches["score"].copy()
        if not self._by_inner_product:
            scores = np.maximum((given**2).sum(1, keepdims=True) - scores, 0)
        return scores, matches["label"].astype(np.int64)

    def _rank(self, context: Context, rows: Floats, matches: NDArray[np.void]) -> NDArray[np.void]:
        keep_best = context.load(ptx("search.ptx"))["keep_best"]
        queries, best = _upload(context, rows), _upload(context, matches)
        scores = context.allocate(4 * min(len(rows), _QUERIES) * min(self.ntotal, _VECTORS))
        for first in range(0, self.ntotal, _VECTORS):
            tile, count = self._tile(context, first), min(_VECTORS, self.ntotal - first)
            for row in range(0, len(rows), _QUERIES):
                height = min(_QUERIES, len(rows) - row)
                operands = (queries.address + row * rows[0].nbytes, tile.address, scores.address)
                context.gemm(height, count, rows.shape[1], *operands, np.float32, trans_b=True)
                lists = (best.address + row * matches[0].nbytes, scores.address, matches.shape[1])
                keep_best.launch(height, 1, struct.pack("2Q3I", *lists, count, first))
        context.download(matches, best.address)
        return matches

    def _tile(self, context: Context, first: int) -> Buffer:
        if first in self._kept and self._kept[first].context is context:
            return self._kept[first]
        tile = _upload(context, self._vectors[first : first + _VECTORS])
        if self._stays_on_gpu:
            self._kept[first] = tile
        return tile
