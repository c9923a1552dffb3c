"""Hypothesis looks for a difference from numpy, in results and in refusals alike."""

import operator

import cudabridge as cb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DTYPES = [np.dtype(code) for code in "?bhiqBHIQefd"]
BINARY = [
    getattr(operator, name)
    for name in ["add", "sub", "mul", "truediv", "eq", "ne", "lt", "le", "gt", "ge"]
]

dtypes = st.sampled_from(DTYPES)
shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)
scalars = st.booleans() | st.integers() | st.floats() | dtypes.flatmap(arrays.from_dtype)


def moderate(dtype, shape):
    """No sum or product of these floats overflows, so the order of the work matters little."""
    limits = {"min_value": -8, "max_value": 8} if dtype.kind == "f" else {}
    return arrays.arrays(dtype, shape, elements=limits)


def on_both(function, *operands):
    """The GPU's result and numpy's, or nothing if both refuse alike."""
    on_gpu = [cb.to_device(it) if isinstance(it, np.ndarray) else it for it in operands]
    try:
        expected = function(*operands)
    except (TypeError, ValueError, OverflowError) as refusal:
        kind = next(it for it in (TypeError, ValueError, OverflowError) if isinstance(refusal, it))
        with pytest.raises(kind):
            function(*on_gpu)
        return None
    result = function(*on_gpu)
    assert isinstance(result, cb.GPUArray)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    return cb.from_device(result), np.asarray(expected)


def assert_same(function, *operands):
    if both := on_both(function, *operands):
        np.testing.assert_array_equal(*both, strict=True)
        actual, expected = (np.signbit(it) & (it == it) for it in both)  # noqa: PLR0124
        np.testing.assert_array_equal(actual, expected)


def assert_close(function, *operands, terms):
    """The tolerance of docs/python.md: a unit in the last place of the magnitudes, for each term."""
    if both := on_both(function, *operands):
        actual, expected = both
        if expected.dtype.kind != "f":
            return np.testing.assert_array_equal(actual, expected)
        scale = function(*(np.abs(it.astype(np.float64)) for it in operands))
        limits = np.finfo(expected.dtype)
        allowed = (terms + 1) * (float(limits.eps) * scale + float(limits.smallest_subnormal))
        is_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        assert np.all(is_same | (np.abs(actual.astype(np.float64) - expected) <= allowed))


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        sizes = [0, 0.1, 1, 2.5, limits.smallest_subnormal, limits.max, np.inf, np.nan]
        return np.array(sizes + [-float(size) for size in sizes], dtype)
    limits = np.iinfo(dtype)
    return np.array([0, 1, 3, limits.max, limits.max // 3, limits.min, limits.min // 100], dtype)


@pytest.mark.parametrize("left", DTYPES, ids=str)
def test_every_pair_of_dtypes_at_their_edges(left):
    for right in DTYPES:
        for function in BINARY[:4] + BINARY[5:7]:
            assert_same(function, edges(left)[:, None], edges(right))


@given(st.data(), st.sampled_from(BINARY), dtypes, dtypes)
def test_operators_broadcast(data, function, left, right):
    pair = data.draw(arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_dims=5))
    operands = map(arrays.arrays, (left, right), pair.input_shapes)
    assert_same(function, *map(data.draw, operands))


@given(shapes, shapes)
def test_shapes_are_refused_when_numpy_refuses_them(left, right):
    assert_same(operator.add, np.ones(left), np.ones(right))


@given(st.sampled_from(BINARY), arrays.arrays(dtypes, shapes), scalars)
def test_scalars_on_either_side(function, array, scalar):
    assert_same(function, array, scalar)
    assert_same(function, scalar, array)


@given(st.sampled_from([operator.neg, abs, np.transpose]), arrays.arrays(dtypes, shapes))
def test_functions_of_one_array(function, array):
    assert_same(function, array)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts(source):
    for target in DTYPES:
        values = edges(source)
        if source.kind == "f" and target.kind in "iu":
            # numpy leaves the rest undefined.
            values = np.array([0, 0.9, 1.5, 127.5] + [-0.9, -127.5] * (target.kind == "i"), source)
        assert_same(lambda array, target=target: array.astype(target), values)


@given(st.data(), st.sampled_from(["sum", "mean", "max", "min"]), dtypes, st.booleans())
def test_reductions_by_axis(data, name, dtype, keepdims):
    shape = data.draw(shapes | st.sampled_from([(4100,), (70, 3), (2, 130, 2)]))
    axis = data.draw(arrays.valid_tuple_axes(len(shape)) | st.integers(-5, 4))

    def function(array):
        return getattr(array, name)(axis=axis, keepdims=keepdims)

    if name in ("max", "min"):
        if both := on_both(function, data.draw(arrays.arrays(dtype, shape))):
            np.testing.assert_array_equal(*both)
    else:
        assert_close(function, data.draw(moderate(dtype, shape)), terms=np.prod(shape))


@given(
    st.data(),
    st.sampled_from([np.sum, np.prod, np.max, np.min, np.cumsum, np.cumprod]),
    st.sampled_from([it for it in DTYPES if it.kind != "f"]),
)
def test_reductions_of_whole_integer_arrays_are_exact(data, function, dtype):
    shape = data.draw(arrays.array_shapes(max_side=5) | st.just((4100,)))
    elements = arrays.from_dtype(dtype) | st.sampled_from(list(edges(dtype)))
    array = data.draw(arrays.arrays(dtype, shape, elements=elements))
    on_gpu = cb.to_device(array)
    # Python compares an int with a float exactly, and numpy does not.
    assert np.asarray(function(on_gpu)).tolist() == function(array).tolist()
    flat, expected = on_gpu.reshape(-1), int(np.dot(array.ravel(), array.ravel()))
    assert int(flat @ flat) == int(np.dot(flat, flat)) == expected


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_whole_reduction_is_the_python_number_that_numpy_would_give(dtype):
    array = edges(dtype)[:4]
    for name in ("sum", "mean", "max", "min"):
        actual, expected = cb.reduce(cb.to_device(array), name), getattr(array, name)().item()
        assert type(actual) is type(expected)
        assert actual == (pytest.approx(expected) if type(expected) is float else expected)


@given(st.data(), dtypes, dtypes)
def test_matrix_products(data, left, right):
    signature = np.matmul.signature
    pair = data.draw(arrays.mutually_broadcastable_shapes(signature=signature, min_side=0))
    a, b = map(data.draw, map(moderate, (left, right), pair.input_shapes))
    assert_close(operator.matmul, a, b, terms=a.shape[-1])


@pytest.mark.parametrize("types", ["ee", "ff", "dd", "fd", "bf", "ii"])
@pytest.mark.parametrize(
    "sizes", [((70, 33), (33, 50)), ((3, 1, 40, 30), (2, 30, 41)), ((200,), (2, 200, 180))]
)
def test_larger_matrix_products(types, sizes):
    random = np.random.default_rng(1)
    a, b = ((random.normal(size=size) * 4).astype(code) for size, code in zip(sizes, types))
    assert_close(operator.matmul, a, b, terms=a.shape[-1])


@pytest.mark.parametrize("shape", [(300_001,), (1500, 257), (70_000, 3)])
def test_arrays_larger_than_a_grid(shape):
    array = np.random.default_rng(2).integers(-1000, 1000, shape, np.int32)
    assert_same(operator.mul, array, array[:1])
    assert_same(lambda it: it.sum(axis=0), array)
    assert_same(lambda it: it.min(axis=-1), array)


@given(arrays.arrays(dtypes, shapes), st.booleans())
def test_any_layout_comes_back_as_it_went(array, is_swapped):
    view = np.flip(np.stack([array, array], -1))[..., 0].T
    given_array = np.asarray(view).astype(view.dtype.newbyteorder()) if is_swapped else view
    back = cb.from_device(cb.to_device(given_array))
    assert (back.shape, back.dtype, back.tobytes()) == (view.shape, view.dtype, view.tobytes())
