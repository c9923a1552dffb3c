"""Embeddings through the whole stack against ONNX Runtime, on the cores that this process may use.

Needs the wheel with its `embed` extra, and pytest, onnxruntime and tokenizers 1 beside it.
Exits with 1 if a target is missed.
"""

import os
import random
import sys
import time
from collections.abc import Callable

from cudabridge.embed import CUDABackend, Settings
from cudabridge.testing import Machine
from reference import OnnxModel

WORDS = [
    "the",
    "a",
    "of",
    "link",
    "cable",
    "card",
    "drops",
    "comes",
    "back",
    "and",
    "driver",
    "resets",
    "memory",
    "while",
    "heat",
    "rises",
]
CASES = {"sentences": (256, 8, 30), "documents": (32, 100, 300)}
ROUNDS = 3
LEAST_RATIO, LEAST_A_MINUTE = 0.7, 1000


def seconds(
    embed: Callable[[list[str]], object], texts: list[str], clock: Callable[[], float]
) -> float:
    start = clock()
    embed(texts)
    return clock() - start


def main() -> int:
    threads, words = len(os.sched_getaffinity(0)), random.Random(1)
    # On one core, CPU time is the same thing with less noise.
    clock = time.process_time if threads == 1 else time.perf_counter
    machine = Machine()
    machine.restart(gpu="rtx3060", link="tb3")
    ours, theirs = (
        CUDABackend(Settings(workers=threads)).generate_embeddings,
        OnnxModel(threads).embed,
    )
    is_met = True
    for name, (count, fewest, most) in CASES.items():
        texts = [
            " ".join(words.choices(WORDS, k=words.randint(fewest, most))) for _ in range(count)
        ]
        rounds = [[seconds(embed, texts, clock) for embed in (ours, theirs)] for _ in range(ROUNDS)]
        our_rate, their_rate = (count / min(times) for times in zip(*rounds))
        a_minute = 60 * count / seconds(ours, texts, lambda: machine.time)
        print(
            f"{name}, {threads} threads: {our_rate:.1f} a second, ONNX Runtime {their_rate:.1f}, "
            f"ratio {our_rate / their_rate:.2f}; {a_minute:,.0f} a simulated minute"
        )
        is_met &= our_rate >= LEAST_RATIO * their_rate and a_minute > LEAST_A_MINUTE
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
