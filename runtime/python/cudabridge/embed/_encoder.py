"""A model on one GPU. A batch's texts lie end to end with no padding, longest first."""

import contextlib
import itertools
import string
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._device import Buffer, Context, Event
from ..errors import FaultError
from ._calls import Calls, Epilogue
from ._model import Floats, Model
from ._settings import Settings

# While one batch is computed, the one before it is downloaded and the one after it uploaded.
BATCHES_IN_FLIGHT = 2

_WARP = 32
_SINGLE = {"bits": 32, "bytes": 4, "widen": "mov.b32", "narrow": "mov.b32"}
_HALF = {"bits": 16, "bytes": 2, "widen": "cvt.f32.f16", "narrow": "cvt.rn.f16.f32"}


def ptx(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


@dataclass(frozen=True)
class Pending:
    """A batch that has been queued."""

    arrived: Event
    embeddings: Floats

    def result(self) -> Floats:
        """Valid until the encoder has been given `BATCHES_IN_FLIGHT` more."""
        self.arrived.synchronize()
        return self.embeddings


class Encoder:
    def __init__(self, context: Context, model: Model, settings: Settings) -> None:
        self.context = context
        self._model, self._settings = model, settings
        self._dtype = np.dtype(np.float16 if settings.mixed_precision else np.float32)
        template = string.Template(ptx("encoder.ptx"))
        self._kernels = context.load(
            template.substitute(_HALF if settings.mixed_precision else _SINGLE)
        )
        self._uploads, self._compute, self._downloads = (context.stream() for _ in range(3))
        self._weights = {name: self._place(weight) for name, weight in model.weights.items()}
        self._on_gpu: dict[str, Buffer] = {}
        self._on_host: dict[str, NDArray[np.uint8]] = {}
        self._slots = itertools.cycle(range(BATCHES_IN_FLIGHT))
        with context.current():
            self._calls = Calls(self._compute, settings.mixed_precision)

    def release_memory(self) -> None:
        """Frees all but the weights. Nothing may be in flight."""
        self._on_gpu.clear()
        self._on_host.clear()

    def close(self) -> None:
        with contextlib.suppress(FaultError):
            if self.context.is_live:
                self.context.synchronize()
                self._calls.close()

    def submit(self, texts: Sequence[Sequence[int]], unpooled: int) -> Pending:
        """All memory is found before any work is queued, so running out of it loses nothing."""
        model, lengths = self._model, np.array([len(text) for text in texts], np.int64)
        tokens, slot = int(lengths.sum()), next(self._slots)
        for name, elements in [
            ("hidden", tokens * model.width),
            ("attended", tokens * model.width),
            ("wide", tokens * max(3 * model.width, model.inner_width)),
            ("scores", model.heads * int(lengths @ lengths)),
        ]:
            self._gpu_memory(name, elements * self._dtype.itemsize)
        tables = [*self._token_tables(texts, lengths, unpooled), self._head_pointers(lengths)]
        ends = np.cumsum([table.nbytes for table in tables]).tolist()
        inputs = self._gpu_memory(f"inputs {slot}", ends[-1])
        outputs = self._gpu_memory(f"outputs {slot}", len(texts) * model.columns * 4)
        staged = self._host_memory(f"inputs {slot}", ends[-1])
        embeddings = self._host_memory(f"outputs {slot}", len(texts) * model.columns * 4)

        np.concatenate([table.reshape(-1).view(np.uint8) for table in tables], out=staged)
        self.context.upload(inputs, staged, self._uploads)
        self._compute.wait(self._uploads.record())
        with self.context.current():
            self._encode(lengths, tokens=inputs, pointers=inputs + ends[1])
        self._pool(len(texts), spans=inputs + ends[0], out=outputs)
        self._downloads.wait(self._compute.record())
        self.context.download(embeddings, outputs, self._downloads)
        return Pending(
            self._downloads.record(), embeddings.view(np.float32).reshape(len(texts), -1)
        )

    def _place(self, weight: Floats) -> Buffer:
        buffer = self.context.allocate(weight.size * self._dtype.itemsize)
        self.context.upload(buffer.address, weight.astype(self._dtype, copy=False))
        return buffer

    def _gpu_memory(self, name: str, nbytes: int) -> int:
        if name not in self._on_gpu or self._on_gpu[name].nbytes < nbytes:
            self._on_gpu.pop(name, None)
            self._on_gpu[name] = self.context.allocate(nbytes)
        return self._on_gpu[name].address

    def _host_memory(self, name: str, nbytes: int) -> NDArray[np.uint8]:
        if name not in self._on_host or self._on_host[name].nbytes < nbytes:
            is_pinned = self._settings.cuda_use_pinned_memory
            self._on_host[name] = (
                self.context.pinned(nbytes) if is_pinned else np.empty(nbytes, np.uint8)
            )
        return self._on_host[name][:nbytes]

    def _token_tables(
        self, texts: Sequence[Sequence[int]], lengths: NDArray[np.int64], unpooled: int
    ) -> list[NDArray[Any]]:
        """Each token's id and position, and the rows that each text is pooled from."""
        starts = np.cumsum(lengths) - lengths
        ids = np.concatenate(texts)
        positions = np.arange(len(ids)) - np.repeat(starts, lengths)
        skipped = np.minimum(unpooled, lengths - 1)
        takes_first = self._model.pipeline.pooling == "cls"
        counts = np.ones_like(lengths) if takes_first else lengths - skipped
        return [
            np.stack(pair, axis=1).astype(np.uint32)
            for pair in ((ids, positions), (starts + skipped, counts))
        ]

    def _head_pointers(self, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        """Where the queries, keys, values, scores and results of each text's heads are."""
        width, heads = self._model.width, self._model.heads
        head, squares = np.arange(heads), (lengths * lengths)[:, None]
        rows, columns = (np.cumsum(lengths) - lengths)[:, None], head * (width // heads)
        places = [("wide", (3 * rows + part) * width + columns) for part in range(3)]
        places.append(("scores", heads * (np.cumsum(squares, axis=0) - squares) + head * squares))
        places.append(("attended", rows * width + columns))
        return np.stack(
            [self._on_gpu[name].address + at * self._dtype.itemsize for name, at in places]
        )

    def _encode(self, lengths: NDArray[np.int64], tokens: int, pointers: int) -> None:
        model, rows = self._model, int(lengths.sum())
        width, inner = model.width, model.inner_width
        hidden, attended, wide = (self._on_gpu[it].address for it in ("hidden", "attended", "wide"))
        tables = (self._weights[name].address for name in ("words", "positions"))
        self._launch("look_up", rows, _WARP, "4QI", hidden, *tables, tokens, width)
        self._layer_norm("norm", rows)
        activation = Epilogue.RELU_BIAS if model.uses_relu else Epilogue.GELU_BIAS
        linear, part = self._calls.linear, self._part
        for layer in range(model.layers):
            linear((rows, width, 3 * width), wide, hidden, *part(f"{layer}.qkv"))
            self._attend(lengths, pointers)
            linear((rows, width, width), hidden, attended, *part(f"{layer}.merge"), adds=True)
            self._layer_norm(f"{layer}.norm1", rows)
            linear((rows, width, inner), wide, hidden, *part(f"{layer}.expand"), activation)
            linear((rows, inner, width), hidden, wide, *part(f"{layer}.contract"), adds=True)
            self._layer_norm(f"{layer}.norm2", rows)

    def _attend(self, lengths: NDArray[np.int64], pointers: int) -> None:
        """Texts of one length go in one batch of products."""
        width, heads = self._model.width, self._model.heads
        depth, table_bytes = width // heads, 8 * heads * len(lengths)
        scores = self._on_gpu["scores"].address
        for length, texts in itertools.groupby(lengths.tolist()):
            count = heads * len(list(texts))
            pitches = (3 * width, 3 * width, 3 * width, length, width)
            q, k, v, s, out = ((pointers + n * table_bytes, it) for n, it in enumerate(pitches))
            self._calls.products(count, (length, length, depth), [q, k, s], True, depth**-0.5)
            self._calls.softmax(scores, count * length, length)
            self._calls.products(count, (length, depth, length), [s, v, out])
            pointers += 8 * count
            scores += count * length * length * self._dtype.itemsize

    def _layer_norm(self, name: str, rows: int) -> None:
        operands = (self._on_gpu["hidden"].address, *self._part(name))
        sizes = (rows, self._model.width, self._model.epsilon)
        self._launch("layer_norm", -(-rows // _WARP), _WARP, "3Q2If", *operands, *sizes)

    def _pool(self, texts: int, spans: int, out: int) -> None:
        model, hidden = self._model, self._on_gpu["hidden"].address
        sizes = (model.width, model.columns, model.pipeline.pooling == "max")
        self._launch("pool", texts, _WARP, "3Q3I", out, hidden, spans, *sizes)
        if self._settings.normalize_embeddings:
            self._launch("normalize", texts, 1, "QI", out, model.columns)

    def _part(self, name: str) -> tuple[int, int]:
        return self._weights[f"{name}.weight"].address, self._weights[f"{name}.bias"].address

    def _launch(self, name: str, grid: int, block: int, layout: str, *arguments: float) -> None:
        self._kernels[name].launch(
            grid, block, struct.pack(layout, *arguments), stream=self._compute
        )
