"""A user's own PTX."""

from pathlib import Path

import cudabridge as cb
import numpy as np
import pytest

SAXPY = Path(__file__).parent.parent / "examples/saxpy.ptx"

MIXED = """
.version 7.0
.target sm_75
.address_size 64
// .entry commented_out()
.visible .entry nothing() { ret; }
.visible .entry gather(.param .u8 small, .param .f64 real, .param .u32 whole,
                       .param .align 4 .b8 pair[8], .param .u64 .ptr .global .align 8 out)
{
    .reg .u64 %out, %bits; .reg .s32 %whole; .reg .f64 %real;
    ld.param.u64 %out, [out];
    ld.param.u8 %bits, [small];     cvt.rn.f64.u64 %real, %bits;  st.global.f64 [%out], %real;
    ld.param.f64 %real, [real];                                   st.global.f64 [%out+8], %real;
    ld.param.s32 %whole, [whole];   cvt.rn.f64.s32 %real, %whole; st.global.f64 [%out+16], %real;
    ld.param.s32 %whole, [pair+4];  cvt.rn.f64.s32 %real, %whole; st.global.f64 [%out+24], %real;
    ret;
}
"""


@pytest.mark.parametrize("factor", [2, 2.0, np.float64(2), np.int8(2)])
def test_a_number_becomes_the_type_of_its_parameter(factor):
    x, y = cb.to_device(np.arange(100, dtype=np.float32)), cb.ones(100)
    cb.Kernel(SAXPY)(100, factor, x, y, grid=(2, 1), block=64)
    assert y.tolist() == list(range(1, 200, 2))


def test_parameters_of_mixed_sizes_are_laid_out_as_in_c():
    out = cb.zeros(4, np.float64)
    cb.Kernel(MIXED, "gather")(200, 0.1, -5, np.int32([8, 9]).tobytes(), out, grid=1, block=1)
    assert out.tolist() == [200, 0.1, -5, 9]


def test_a_file_saved_on_windows_loads():
    assert cb.Kernel(b"\xef\xbb\xbf" + SAXPY.read_bytes().replace(b"\n", b"\r\n")).name == "saxpy"


def test_mistakes_are_named():
    saxpy, x = cb.Kernel(SAXPY), cb.ones(1)
    mistakes = {
        "has nothing, gather$": lambda: cb.Kernel(MIXED),
        "no kernel 'sax'": lambda: cb.Kernel(SAXPY, "sax"),
        "Path": lambda: cb.Kernel(str(SAXPY)),
        "line": lambda: cb.Kernel(SAXPY.read_text().replace("[count];", "[count")),
        "takes 4 arguments": lambda: saxpy(1, grid=1, block=1),
        "argument 1 .* float": lambda: saxpy(1.5, 1, x, x, grid=1, block=1),
        "argument 1 .* too big": lambda: saxpy(2**32, 1, x, x, grid=1, block=1),
        "argument 3 .* ndarray": lambda: saxpy(1, 1, np.ones(1), x, grid=1, block=1),
        "positive": lambda: saxpy(1, 1, x, x, grid=0, block=1),
        "2048": lambda: saxpy(1, 1, x, x, grid=1, block=2048),
    }
    for words, mistake in mistakes.items():
        with pytest.raises((TypeError, ValueError, OverflowError, cb.Error), match=words):
            mistake()
    assert x.sum() == 1


def test_a_wild_write_takes_the_arrays_and_then_the_kernel_runs_again():
    saxpy, old = cb.Kernel(SAXPY), cb.ones(1)
    with pytest.raises(cb.KernelError, match="illegal") as caught:
        saxpy(1, 1, old, 64, grid=1, block=1)
    assert (caught.value.cause, caught.value.code) == ("illegal-address", 700)
    with pytest.raises(cb.ArrayLostError, match="illegal"):
        old.sum()
    new = cb.ones(1)
    saxpy(1, 1, new, new, grid=1, block=1)
    assert new.sum() == 2
