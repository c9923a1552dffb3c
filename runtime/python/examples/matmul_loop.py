"""Multiplies matrices until Ctrl-C, and carries on after any fault.

Run `cudabridge-cli connect` first, to watch it with `monitor` and upset it with `egpusim inject`.
"""

import contextlib
import itertools
import sys
import time

import cudabridge as cb

size = int(sys.argv[1]) if len(sys.argv) > 1 else 1024
products = itertools.count(1)


def multiply_for_ever() -> None:
    a = cb.ones((size, size))
    while True:
        mean = (a @ a).mean()
        print(f"product {next(products)}: mean {mean:g}", flush=True)


cb.init()
with contextlib.suppress(KeyboardInterrupt):
    while True:
        try:
            multiply_for_ever()
        except cb.FaultError as fault:
            # The arrays went with the GPU's memory, so the next round makes them again.
            print(fault, flush=True)
            time.sleep(0.1)
