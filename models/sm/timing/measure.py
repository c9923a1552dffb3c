"""Times the cases of a file like cases.txt on a real GPU, and prints it again with the new times.

Usage: python3 measure.py NAME.txt (needs CuPy). The kernels are in NAME.ptx, or else in kernels.ptx.
"""

import statistics
import sys
from pathlib import Path
from typing import Any

import cupy  # type: ignore[import-not-found]

REPEATS = 31
KERNELS = Path(__file__).with_name("kernels.ptx")


def random_floats(count: int) -> Any:
    scrambled = cupy.arange(count, dtype="uint32") * cupy.uint32(2654435761)
    return (scrambled >> 8).astype("float32") / (1 << 24)


def microseconds(delay: Any, kernel: Any, grid: str, block: str, *words: str) -> float:
    counts = {"x": 1 << 25, "y": 1 << 25, "z": 1 << 20}
    buffers = {key: random_floats(count) for key, count in counts.items()}
    arguments = tuple(buffers[w] if w in buffers else cupy.int32(w) for w in words)
    shape = [tuple(map(int, sizes.split("x"))) for sizes in (grid, block)]
    times = []
    start, stop = cupy.cuda.Event(), cupy.cuda.Event()
    kernel(*shape, arguments)
    for _ in range(REPEATS):
        # A long kernel goes first, so that the rest is queued and Python's pace is not timed.
        delay((1,), (32,), (buffers["z"], cupy.int32(50000)))
        start.record()
        kernel(*shape, arguments)
        stop.record()
        stop.synchronize()
        times.append(1000 * cupy.cuda.get_elapsed_time(start, stop))
    return float(statistics.median(times))


def main() -> None:
    cases = Path(sys.argv[1])
    own = cases.with_suffix(".ptx")
    module = cupy.RawModule(path=str(own if own.exists() else KERNELS))
    delay = cupy.RawModule(path=str(KERNELS)).get_function("horner")
    for line in cases.read_text().splitlines():
        if line.startswith(("#", "reference")):
            print(line)
        else:
            group, _, name, *launch = line.split()
            time = microseconds(delay, module.get_function(name), *launch)
            print(f"{group:9} {time:7.2f}", name, *launch)


if __name__ == "__main__":
    main()
