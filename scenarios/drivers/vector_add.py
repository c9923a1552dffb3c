"""This folder's workload, for tinygrad's driver: see docs/driver-authors.md."""

from tinygrad import Tensor

numbers = list(range(1 << 16))
total = (Tensor(numbers) + Tensor(numbers[::-1])).tolist()
if total != [numbers[-1]] * len(numbers):
    raise SystemExit("WRONG DATA")
print("right")
