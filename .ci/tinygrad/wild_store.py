"""Runs a kernel whose output buffer lies at an address that nothing is mapped at."""

from tinygrad import Tensor

tensor = Tensor([1.0, 2.0]).contiguous().realize()
tensor.uop.buffer._buf.va_addr = 0x7_DEAD_0000
tensor.assign(Tensor.full((2,), 3.0, buffer=False)).realize()
tensor.uop.buffer.allocator.dev.synchronize()
