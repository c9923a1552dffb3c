#!/usr/bin/env python3
"""Triton, llama.cpp and PyTorch on the simulator, each beside its peer, warm and on one thread.

    python peers.py MODEL.gguf [EGPUSIM]

Run it with conda-forge's PyTorch, sentence-transformers, and llama.cpp's programs on the path.
"""

import json
import os
import random
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

ROUNDS = 5
TOKENS = 32
TEXT = "the cable was pulled while a long kernel ran and nobody lost any work that day"
WORDS = TEXT.split()


def best_seconds(work: Callable[[], object]) -> float:
    work()
    seconds = []
    for _ in range(ROUNDS):
        start = time.process_time()
        work()
        seconds.append(time.process_time() - start)
    return min(seconds)


def multiply(how: str, size: int = 1024) -> float:
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def product(a, b, c, n, tile: tl.constexpr, step: tl.constexpr):  # type: ignore[no-untyped-def]
        rows, columns = tl.program_id(0) * tile + tl.arange(0, tile), tl.program_id(1) * tile + tl.arange(0, tile)
        along = tl.arange(0, step)
        left, right = a + rows[:, None] * n + along[None, :], b + along[:, None] * n + columns[None, :]
        total = tl.zeros((tile, tile), tl.float32)
        for _ in range(0, n, step):
            total = tl.dot(tl.load(left), tl.load(right), total)
            left, right = left + step, right + step * n
        tl.store(c + rows[:, None] * n + columns[None, :], total.to(tl.float16))

    a, b, c = (torch.randn(size, size, dtype=torch.float16).cuda() for _ in range(3))

    def work() -> None:
        # The simulator would not compute the same product again.
        a[0, 0] = random.random()
        if how == "triton":
            product[size // 128, size // 128](a, b, c, size, 128, 32)
        else:
            torch.mm(a, b, out=c)
        torch.cuda.synchronize()

    seconds = best_seconds(work)
    torch.testing.assert_close(c.cpu().float(), a.cpu().float() @ b.cpu().float(), atol=0.1, rtol=0.01)
    return 2 * size**3 / seconds / 1e9


def encode(device: str) -> float:
    from sentence_transformers import SentenceTransformer

    model, draw = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device=device), random.Random(1)
    lengths = [draw.randint(8, 30) for _ in range(64)]
    return best_seconds(lambda: model.encode([" ".join(draw.choices(WORDS, k=length)) for length in lengths]))


def main(model: str, egpusim: str = str(Path(__file__).resolve().parents[2] / "target/release/egpusim")) -> int:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    on_gpu = [egpusim, "exec", "--quiet", "--"]

    def part(prefix: list[str], *arguments: str) -> float:
        return float(json.loads(subprocess.check_output([*prefix, sys.executable, __file__, "--part", *arguments])))

    def generate(*options: str) -> float:
        command = ["llama-completion", "-m", model, "-n", str(TOKENS), "--ignore-eos", "--temp", "0", "-c", "256", "-t", "1"]
        run = subprocess.run([*on_gpu, *command, "-no-cnv", "-p", "Once", *options], capture_output=True, text=True, check=True)
        return float(re.findall(r"([\d.]+) tokens per second", run.stderr)[-1])

    triton, cublas = (part(on_gpu, "multiply", how) for how in ["triton", "cublas"])
    print(f"Triton's FP16 product: {triton:.1f} GFLOP/s, {triton / cublas:.2f} of our cuBLAS's {cublas:.1f}")
    ours, own = (max(generate(*options) for _ in range(2)) for options in [("-ngl", "99"), ("--device", "none")])
    print(f"llama.cpp: {ours:.1f} tokens a second, {ours / own:.2f} of its CPU backend's {own:.1f}")
    cuda, cpu = part(on_gpu, "encode", "cuda"), part([], "encode", "cpu")
    print(f"PyTorch encodes 64 sentences in {cuda:.2f} CPU s, {cuda / cpu:.1f} times its CPU backend's {cpu:.2f}")
    return int(triton / cublas < 0.25 or ours / own < 0.25 or cuda / cpu > 5)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--part"]:
        print(multiply(sys.argv[3]) if sys.argv[2] == "multiply" else encode(sys.argv[3]))
    else:
        sys.exit(main(*sys.argv[1:]))
