"""The CudaBridge module as its programs know it, and what a numpy user tries next."""

import copy
import pickle

import cudabridge as cb
import numpy as np
import pytest
from numpy.testing import assert_array_equal


def test_starting_and_stopping_can_be_repeated_and_say_so(capsys):
    capsys.readouterr()
    for step in (cb.shutdown, cb.shutdown, cb.init, cb.init):
        assert step() is None
        assert capsys.readouterr().out.startswith("[CudaBridge]")


def test_arrays_need_init_but_questions_do_not():
    old = cb.ones(2)
    cb.shutdown()
    for make in (cb.to_device, cb.zeros, cb.ones, cb.rand):
        with pytest.raises(RuntimeError, match=r"init\(\)"):
            make([1])
    assert (cb.__version__, cb.get_device_count(), cb.synchronize()) == ("1.0.0", 1, None)
    assert cb.get_device_name() == "NVIDIA GeForce RTX 4090 (Simulated)"
    cb.init()
    with pytest.raises(RuntimeError, match="shutdown"):
        old + 1


def test_an_array_describes_itself_and_cannot_be_told_otherwise():
    array = cb.to_device(np.zeros(2, np.float32))
    assert repr(array) == "GPUArray(shape=(2,), dtype=float32, nbytes=8, device='eGPU')"
    facts = {"shape": (2,), "dtype": np.float32, "size": 2, "nbytes": 8, "ndim": 1}
    for name, value in facts.items():
        assert getattr(array, name) == value
        with pytest.raises(AttributeError):
            setattr(array, name, value)


def test_the_functions_of_the_original():
    a, b = cb.to_device([[1, 2], [3, 4]]), cb.ones((2, 2))
    assert_array_equal(cb.add(a, b), [[2.0, 3.0], [4.0, 5.0]], strict=True)
    assert_array_equal(cb.multiply(a, a), [[1, 4], [9, 16]], strict=True)
    assert_array_equal(cb.matmul(a, a), [[7, 10], [15, 22]], strict=True)
    assert_array_equal(cb.zeros([3]), np.zeros(3, np.float32), strict=True)
    assert cb.from_device(a, dtype=np.uint8).dtype == np.uint8
    results = [cb.scalar_op(a, 2, op).tolist()[1][0] for op in ("add", "sub", "mul", "div")]
    assert results == [5, 1, 6, 1.5]
    assert_array_equal(cb.scalar_op(cb.to_device([-1, 0, 1]), 0, "div"), [-np.inf, np.nan, np.inf])
    for name, value in {"sum": 10, "mean": 2.5, "max": 4, "min": 1}.items():
        for result in (cb.reduce(a, name), getattr(a, name)()):
            assert (type(result), result) == (type(value), value)


@pytest.mark.parametrize(
    ("error", "mistake"),
    [
        (TypeError, lambda a: cb.from_device(np.zeros(3))),
        (TypeError, lambda a: cb.add([1], [2])),
        (TypeError, lambda a: a + "1"),
        (TypeError, lambda a: a * None),
        (TypeError, lambda a: a * 1j),
        (TypeError, lambda a: a[0]),
        (TypeError, len),
        (TypeError, list),
        (TypeError, lambda a: cb.zeros((1.5,))),
        (TypeError, lambda a: cb.rand(3, np.int32)),
        (ValueError, lambda a: cb.zeros((-1,))),
        (ValueError, lambda a: cb.add(a, cb.ones(4))),
        (ValueError, lambda a: cb.matmul(a, a)),
        (ValueError, lambda a: cb.matmul(a, cb.ones(3))),
        (ValueError, lambda a: a @ 2),
        (ValueError, lambda a: cb.scalar_op(a, 1, "pow")),
        (ValueError, lambda a: cb.reduce(a, "median")),
        (ValueError, lambda a: cb.zeros(0).max()),
        (ValueError, lambda a: a.reshape(4)),
        (ValueError, lambda a: a.transpose(0)),
        (ValueError, lambda a: cb.get_device_name(1)),
        (ValueError, bool),
        (np.exceptions.AxisError, lambda a: a.sum(axis=2)),
        (OverflowError, lambda a: a.astype(np.int8) + 300),
    ],
)
def test_a_mistake_raises_and_harms_nothing(error, mistake):
    array = cb.ones((2, 3))
    with pytest.raises(error):
        mistake(array)
    assert array.sum() == 6


def test_no_dtype_is_silently_made_float32():
    for array in (np.float16([0.1]), np.uint64([2**64 - 1]), np.uint16([65535])):
        assert_array_equal(cb.to_device(array), array, strict=True)
    for data in ([1j], ["one"], [None], np.zeros(1, "M8[s]")):
        with pytest.raises(TypeError, match="dtype"):
            cb.to_device(data)


def test_every_operation_is_a_kernel_and_not_numpy_on_the_host(python):
    program = """
        cb.init()
        a = cb.ones((4, 4)); cb.zeros(1); cb.rand(1)
        a + a; a * a; a @ a; cb.scalar_op(a, 2, "div"); a.sum()
    """
    assert "(8 launched)" in python(program, under=["egpusim", "exec", "--"]).stderr


def test_memory_is_taken_and_given_back():
    cb.ones(1)
    free, total = cb.mem_info()
    assert round(total / 2**30) == 24
    freed, dropped = (cb.to_device(np.zeros(4 << 20, np.uint8)) for _ in range(2))
    assert cb.mem_info()[0] == free - (8 << 20)
    freed.free()
    freed.free()
    del dropped
    assert cb.mem_info()[0] == free
    for use in (cb.from_device, np.asarray, abs, lambda it: it.sum(), lambda it: cb.ones(1) + it):
        with pytest.raises(RuntimeError, match="freed"):
            use(freed)


@pytest.mark.parametrize("shape", [(25 << 30,), (1 << 31, 1 << 31)])
def test_running_out_of_memory_loses_nothing(shape):
    kept = cb.ones(3)
    with pytest.raises(MemoryError, match="out of memory"):
        cb.zeros(shape, np.uint8)
    assert kept.sum() == 3


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_random_numbers_are_uniform_and_below_one(dtype):
    numbers = cb.from_device(cb.rand((200, 200), dtype, seed=1))
    assert numbers.dtype == dtype
    assert 0 <= numbers.min() < 0.001 and 0.999 < numbers.max() < 1
    counts, _ = np.histogram(numbers, bins=16, range=(0, 1))
    assert np.all(np.abs(counts - 2500) < 200)
    assert abs(np.corrcoef(numbers.ravel()[1:], numbers.ravel()[:-1])[0, 1]) < 0.02


def test_random_numbers_repeat_only_with_a_seed():
    np.random.seed(3)
    first, second = cb.rand(8).tolist(), cb.rand(8).tolist()
    np.random.seed(3)
    assert cb.rand(8).tolist() == first != second


def test_numpy_leaves_on_the_gpu_what_has_a_kernel():
    host = np.arange(6.0).reshape(2, 3)
    array = cb.to_device(host)
    for function in (lambda it: host - it, lambda it: host.T @ it, lambda it: np.mean(it, axis=0)):
        assert isinstance(function(array), cb.GPUArray)
        assert_array_equal(function(array), function(host))
    assert_array_equal(np.exp(array), np.exp(host), strict=True)
    assert np.allclose(array, host) and np.sum(array) == 15 and np.max(array) == 5
    host += array
    assert type(host) is np.ndarray and host[1, 2] == 10


def test_copies_outlive_the_array():
    array = cb.to_device([[1, 2, 3]])
    copies = [copy.copy(array), copy.deepcopy(array), pickle.loads(pickle.dumps(array)), +array]
    copies.append(array.reshape(-1, 3))
    array.free()
    assert [it.tolist() for it in copies] == [[[1, 2, 3]]] * 5
