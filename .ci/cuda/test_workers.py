"""Run by `pytest -n`: each worker has a GPU of its own, so all can fill it at once."""

import ctypes

import pytest


@pytest.mark.parametrize("attempt", range(8))
def test_most_of_the_gpus_memory_is_free(attempt):
    runtime = ctypes.CDLL("libcudart.so.13")
    memory = ctypes.c_void_p()
    assert runtime.cudaMalloc(ctypes.byref(memory), ctypes.c_size_t(20 << 30)) == 0
    assert runtime.cudaMemset(memory, attempt, ctypes.c_size_t(4)) == 0
    assert runtime.cudaFree(memory) == 0
