"""This folder's workload, for tinygrad's driver: see docs/driver-authors.md."""

from tinygrad import Tensor

numbers = list(range(1 << 16))
total = (Tensor(numbers) + Tensor(numbers[::-1])).tolist()
print("right" if total == [numbers[-1]] * len(numbers) else "WRONG DATA")
