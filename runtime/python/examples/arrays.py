"""A tour: arrays, broadcasting, reductions, a matrix product and a kernel of your own."""

from pathlib import Path

import cudabridge as cb
import numpy as np

cb.init()
free, total = cb.mem_info()
print(f"{cb.get_device_name()}: {free >> 20} of {total >> 20} MiB free")

samples = cb.rand((1000, 64), seed=1)
centred = samples - samples.mean(axis=0)
covariance = centred.T @ centred / 999
np.testing.assert_allclose(covariance, np.cov(cb.from_device(samples).T), atol=1e-6)
print(f"{covariance} has a largest element of {covariance.max():.4f}")

saxpy = cb.Kernel(Path(__file__).with_name("saxpy.ptx"))
x, y = cb.to_device(np.arange(5, dtype=np.float32)), cb.ones(5)
saxpy(x.size, 2.0, x, y, grid=1, block=32)
print("2x + 1 =", np.asarray(y))

cb.shutdown()
