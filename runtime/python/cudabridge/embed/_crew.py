"""Shares batches among GPUs, and carries on when one runs out of memory or is lost."""

import collections
import logging
from collections.abc import Callable, Sequence

from .. import _device, _library
from ..errors import DeviceLostError, Error, FaultError, OutOfMemoryError
from ._encoder import BATCHES_IN_FLIGHT, Encoder, Pending
from ._model import Floats, Model
from ._settings import Settings

log = logging.getLogger("cudabridge.embed")

# The simulator backs VRAM with the host's memory, of which a batch this long needs about 1 GB.
_MOST_TOKENS = 32_768
_MOST_HALVINGS = 3
_MOST_FAULTS_IN_A_ROW = 8
# In simulated seconds: how long a job waits for its last GPU to come back.
_PATIENCE, _PAUSE = 30.0, 0.5


class Crew:
    """The GPUs that a backend uses, each with an encoder while it works."""

    def __init__(self, devices: list[int], model: Model, settings: Settings) -> None:
        self.devices = devices
        self.encoders: dict[int, Encoder] = {}
        self.batch_size = 1
        self.most_tokens = _MOST_TOKENS
        self._model, self._settings = model, settings

    def muster(self) -> None:
        """Loads the model on each GPU that is there and lacks it. Waits only if none is there."""
        for _ in range(round(_PATIENCE / _PAUSE)):
            failures = [failure for device in self.devices if (failure := self._enlist(device))]
            if self.encoders:
                return
            if not all(isinstance(failure, DeviceLostError) for failure in failures):
                break
            _library.load().sleep(_PAUSE)
        raise failures[0]

    def release_memory(self) -> None:
        for encoder in self.encoders.values():
            encoder.release_memory()

    def close(self) -> None:
        while self.encoders:
            self.encoders.popitem()[1].close()

    def _enlist(self, device: int) -> Error | None:
        if device in self.encoders and self._answers(device):
            return None
        self.encoders.pop(device, None)
        try:
            context = _device.device(device).context()
            self.encoders[device] = Encoder(context, self._model, self._settings)
        except FaultError as failure:
            log.warning("GPU %d cannot be used: %s", device, failure)
            return failure
        return None

    def _answers(self, device: int) -> bool:
        """Notices a fault that came while it was idle, and drains the work of a job that failed."""
        context = self.encoders[device].context
        try:
            if context.is_live:
                context.synchronize()
        except FaultError as fault:
            log.warning("GPU %d has lost the model: %s", device, fault)
        return context.is_live


class Job:
    """Embeds tokenized texts, leaving the first `unpooled` tokens of each out of pooling.

    `deliver` gets each batch's indexes and its embeddings.
    """

    def __init__(
        self,
        crew: Crew,
        texts: Sequence[list[int]],
        unpooled: int,
        deliver: Callable[[list[int], Floats], None],
    ) -> None:
        self._crew, self._texts, self._deliver = crew, texts, deliver
        self._unpooled = unpooled
        self._waiting = collections.deque(sorted(range(len(texts)), key=lambda at: -len(texts[at])))
        self._in_flight: list[tuple[Encoder, list[int], Pending]] = []
        self._share = -(-sum(map(len, texts)) // len(crew.devices))
        self._halvings = self._faults = 0
        self._has_just_released = False

    def run(self) -> None:
        while self._waiting or self._in_flight:
            try:
                self._step()
            except FaultError as fault:
                self._survive(fault)

    def _step(self) -> None:
        load = collections.Counter(encoder for encoder, _, _ in self._in_flight)
        encoder = min(self._crew.encoders.values(), key=load.__getitem__)
        if not self._waiting or load[encoder] == BATCHES_IN_FLIGHT:
            return self._collect()
        batch = self._next_batch()
        try:
            pending = encoder.submit([self._texts[index] for index in batch], self._unpooled)
        except OutOfMemoryError as shortage:
            return self._halve(batch, shortage)
        self._has_just_released = False
        self._in_flight.append((encoder, batch, pending))
        for _ in batch:
            self._waiting.popleft()

    def _next_batch(self) -> list[int]:
        batch: list[int] = []
        tokens = 0
        for index in self._waiting:
            is_full = len(batch) == self._crew.batch_size or tokens >= self._share
            tokens += len(self._texts[index])
            if batch and (is_full or tokens > self._crew.most_tokens):
                break
            batch.append(index)
        return batch

    def _collect(self) -> None:
        _, batch, pending = self._in_flight[0]
        self._deliver(batch, pending.result())
        del self._in_flight[0]
        self._faults = 0

    def _halve(self, batch: list[int], shortage: OutOfMemoryError) -> None:
        crew = self._crew
        while self._in_flight:
            self._collect()
        crew.release_memory()
        had_released, self._has_just_released = self._has_just_released, True
        if len(batch) == 1 and not had_released:
            # It cannot shrink, but may fit in what earlier batches held.
            return
        if self._halvings == _MOST_HALVINGS or len(batch) == 1:
            what, remedy = f"a batch of {len(batch)} texts", "lower batch_size"
            if len(batch) == 1:
                what, remedy = "a single text", "free some VRAM"
            raise OutOfMemoryError(
                f"{what} does not fit, after halving the batch size {self._halvings} times; "
                f"{remedy} or set mixed_precision ({shortage})",
                shortage.code,
            ) from None
        self._halvings += 1
        crew.batch_size = max(1, crew.batch_size // 2)
        # The batch may have been short of the limit, and must still shrink.
        crew.most_tokens = sum(len(self._texts[index]) for index in batch) // 2
        log.warning("out of GPU memory: the batch size is now %d", crew.batch_size)

    def _survive(self, fault: FaultError) -> None:
        self._faults += 1
        if self._faults == _MOST_FAULTS_IN_A_ROW:
            raise fault
        log.warning("carrying on after a fault: %s", fault)
        lost = [entry for entry in self._in_flight if not entry[0].context.is_live]
        self._in_flight = [entry for entry in self._in_flight if entry[0].context.is_live]
        self._waiting.extendleft(reversed([index for _, batch, _ in lost for index in batch]))
        self._crew.muster()
