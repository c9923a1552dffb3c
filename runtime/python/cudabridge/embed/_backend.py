"""The public face of the embedding backend."""

import contextlib
import dataclasses
import functools
import operator
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from tqdm import tqdm

from .. import _device
from ..errors import Error, FaultError
from ._crew import Crew, Job
from ._index import Index
from ._model import Floats, Model, load
from ._settings import Settings
from ._tokens import Tokenizer

T = TypeVar("T")

_GB = 2**30
_TEXTS_BETWEEN_RELEASES = 10_000
_PROGRESS_DELAY_SECONDS = 1


def texts_per_gb(parameters: int) -> int:
    return 128 if parameters < 100_000_000 else 64 if parameters <= 500_000_000 else 32


class CUDABackend:
    """Turns texts into embeddings, and searches them. Threads that share one take turns."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = dataclasses.replace(settings) if settings else Settings()
        self._crew: Crew | None = None
        self._index: Index | None = None
        self._texts_since_release = 0
        self._lock = threading.RLock()

    @functools.cached_property
    def _model(self) -> Model:
        return load(self.settings.model)

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._model, self.settings.workers)

    def is_available(self) -> bool:
        """Whether the GPU that the settings name can take work."""
        try:
            gpu = _device.device(self.settings.cuda_device)
            # This may only report a fault that is over, and the next context is then a new one.
            with contextlib.suppress(FaultError):
                gpu.context().synchronize()
            gpu.context().synchronize()
        except (Error, ValueError):
            return False
        return True

    def initialize(self) -> None:
        """Loads the model on the GPUs and sizes batches. Any call that needs this does it."""
        with self._lock:
            self._started()

    def close(self) -> None:
        """Frees the GPUs' memory, and forgets the index."""
        with self._lock:
            if self._crew:
                self._crew.close()
            self._crew = self._index = None

    @property
    def current_batch_size(self) -> int:
        """The most texts in a batch. Running out of memory halves it."""
        with self._lock:
            return self._started().batch_size

    def get_embedding_dimension(self) -> int:
        return self._model.columns

    def generate_embeddings(
        self, texts: Iterable[str], *, prompt_name: str | None = None, prompt: str | None = None
    ) -> Floats:
        """One row for each text, in order. Texts past the model's limit are cut.

        Each text follows `prompt`, or the model's prompt of that name, or else its default one.
        """
        if isinstance(texts, str):
            raise TypeError("texts must be a list of strings, not one string")
        texts = list(texts)
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise TypeError(f"text {index} is of type {type(text).__name__}, not str")
        prompt = self._prompt(prompt_name, prompt)
        embeddings = np.empty((len(texts), self._model.columns), np.float32)
        with self._lock, tqdm(total=len(texts), unit="text", delay=_PROGRESS_DELAY_SECONDS) as bar:
            crew, done = self._started(), 0
            crew.muster()
            while done < len(texts):
                part = slice(done, done + _TEXTS_BETWEEN_RELEASES - self._texts_since_release)
                done += self._embed(crew, texts[part], prompt, embeddings[part], bar)
        return embeddings

    def build_faiss_index(self, embeddings: ArrayLike) -> Index:
        """Ranks by inner product if embeddings are normalised, and by squared distance if not."""
        settings = self.settings
        self._index = Index(embeddings, settings.normalize_embeddings, settings.use_faiss_gpu)
        return self._index

    def search_faiss(self, queries: ArrayLike, k: int = 10) -> tuple[Floats, NDArray[np.int64]]:
        """The scores and the row numbers of each query's `k` best matches, best first."""
        with self._lock:
            if self._index is None:
                raise Error("there is no index: call build_faiss_index first")
            search = functools.partial(self._index.search, queries=queries, k=operator.index(k))
            return self._despite_a_fault(lambda: search(self._gpu().context()))

    def get_info(self) -> dict[str, Any]:
        """The figures are those of the first GPU that is working."""
        with self._lock:
            return self._despite_a_fault(self._info)

    def _despite_a_fault(self, action: Callable[[], T]) -> T:
        try:
            return action()
        except FaultError:
            if self._crew:
                self._crew.muster()
            return action()

    def _info(self) -> dict[str, Any]:
        crew = self._started()
        crew.muster()
        gpu = self._gpu()
        free, total = gpu.memory()
        return {
            "gpu_name": gpu.name,
            "vram_gb": total / _GB,
            "vram_used_gb": (total - free) / _GB,
            "compute_capability": "{}.{}".format(*gpu.capability),
            "batch_size": crew.batch_size,
            "mixed_precision": self.settings.mixed_precision,
            "multi_gpu": self.settings.multi_gpu,
            "gpu_count": len(crew.encoders),
            "gpu_utilization": gpu.utilization(),
            "gpu_temperature": gpu.temperature(),
        }

    def _gpu(self) -> _device.Device:
        working = self._crew.encoders if self._crew else ()
        return _device.device(next(iter(working), self.settings.cuda_device))

    def _started(self) -> Crew:
        if self._crew is None:
            settings, _ = self.settings, self._tokenizer
            first = _device.device(settings.cuda_device).index
            others = [it for it in range(_device.count()) if settings.multi_gpu and it != first]
            crew = Crew([first, *others], self._model, settings)
            crew.muster()
            crew.batch_size = settings.batch_size or self._fitting_batch_size(crew)
            self._crew = crew
        return self._crew

    def _fitting_batch_size(self, crew: Crew) -> int:
        free = min(encoder.context.memory()[0] for encoder in crew.encoders.values())
        spare_gb = free / _GB - self.settings.cuda_vram_reserved_gb
        return max(1, int(spare_gb * texts_per_gb(self._model.parameters)))

    def _prompt(self, name: str | None, text: str | None) -> str:
        pipeline = self._model.pipeline
        if name is None:
            return pipeline.default_prompt if text is None else text
        if text is not None:
            raise ValueError("give either prompt or prompt_name, not both")
        if name not in pipeline.prompts:
            known = ", ".join(pipeline.prompts) or "none"
            raise ValueError(f"the model has no prompt named {name!r}; it has {known}")
        return pipeline.prompts[name]

    def _embed(
        self, crew: Crew, texts: list[str], prompt: str, embeddings: Floats, bar: tqdm
    ) -> int:
        def deliver(indexes: list[int], rows: Floats) -> None:
            embeddings[indexes] = rows
            bar.update(len(indexes))

        tokenizer = self._tokenizer
        Job(crew, tokenizer.encode(texts, prompt), tokenizer.unpooled_tokens(prompt), deliver).run()
        self._texts_since_release = (
            self._texts_since_release + len(texts)
        ) % _TEXTS_BETWEEN_RELEASES
        if self._texts_since_release == 0:
            crew.release_memory()
        return len(texts)
