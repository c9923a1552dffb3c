#!/usr/bin/env python3
"""Compares start-up and an empty launch through the whole stack with PoCL's.

Needs `cargo build --release` (or another folder of programs as the argument),
a C compiler, and Debian's pocl-opencl-icd and ocl-icd-opencl-dev.
The two take turns, and the best round of each counts, so PoCL's kernel cache is warm.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
RELEASE = Path(sys.argv[1]).resolve() if sys.argv[1:] else HERE.parents[1] / "target/release"
ROUNDS = 7
LAUNCHES = 5000
FIGURES = ["start-up, wall", "start-up, CPU", "launch and wait, wall", "launch and wait, CPU"]


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command: list[str]) -> list[float]:
    """Seconds for each of FIGURES. Start-up is a whole process that gets one kernel's result."""
    wall, cpu = time.perf_counter(), children_cpu()
    subprocess.run([*command, "0"], check=True)
    start_up = [time.perf_counter() - wall, children_cpu() - cpu]
    output = subprocess.check_output([*command, str(LAUNCHES)])
    return start_up + [float(word) for word in output.split()]


def build(source: str, linked: str, folder: str) -> str:
    program = f"{folder}/{Path(source).stem}"
    subprocess.run(["cc", "-O2", str(HERE / source), linked, "-o", program], check=True)
    return program


def library() -> Path:
    places = (RELEASE / folder / "libegpusim_cuda_library.so" for folder in ("deps", "."))
    return next(place for place in places if place.exists())


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        cuda = build("cuda.c", str(library()), folder)
        ours = [str(RELEASE / "egpusim"), "exec", "--quiet", "--", cuda]
        theirs = [build("opencl.c", "-lOpenCL", folder)]
        rounds = [(measure(ours), measure(theirs)) for _ in range(ROUNDS)]
    print(f"{'':24}{'egpusim':>12}{'PoCL':>12}{'ratio':>8}")
    for index, figure in enumerate(FIGURES):
        our, their = (min(pair[side][index] for pair in rounds) for side in (0, 1))
        print(f"{figure:24}{our * 1e6:9.1f} µs{their * 1e6:9.1f} µs{our / their:8.2f}")


if __name__ == "__main__":
    main()
