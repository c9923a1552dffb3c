"""The private layer that `cudabridge.embed` is built on."""

import cudabridge as cb
import numpy as np
import pytest
from cudabridge import _device


def test_pinned_memory_goes_there_and_back_in_two_streams():
    context = _device.device().context()
    sent, received = (context.pinned(1 << 20).view(np.int32) for _ in range(2))
    sent[:] = np.arange(sent.size)
    buffer, up, down = context.allocate(sent.nbytes), context.stream(), context.stream()
    start = up.record()
    context.upload(buffer.address, sent, up)
    down.wait(up.record())
    context.download(received, buffer.address, down)
    end = down.record()
    end.synchronize()
    np.testing.assert_array_equal(received, sent)
    assert 0.4 < end.elapsed_ms(start) < 4, "2 MiB cross a link of about 3 GB/s"

    cb.shutdown()
    assert received[-1] == sent.size - 1
    with pytest.raises(cb.Error, match="shutdown"):
        up.synchronize()


def test_a_device_describes_itself():
    gpu = _device.device()
    assert (gpu.capability, gpu.multiprocessors) == ((8, 9), 128)
    assert 20 < gpu.temperature() < 90 and 0 <= gpu.utilization() <= 100
