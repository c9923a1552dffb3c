"""Times the calls of calls.txt on a real GPU, and prints the file again with the new times.

Usage: python3 measure.py calls.txt (needs PyTorch, which makes the calls)
"""

import sys
from collections.abc import Callable
from pathlib import Path

import torch  # type: ignore[import-not-found]

REPEATS = 10
TYPES = {"f16": torch.half, "tf32": torch.float, "f32": torch.float, "f64": torch.double}


def prepare(name: str, kind: str, sizes: list[int]) -> Callable[[], object]:
    def random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=TYPES[kind], device="cuda")

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = kind == "tf32"
    if name == "gemm":
        m, n, k, batches = sizes
        a, b = random(batches, m, k).squeeze(0), random(batches, n, k).squeeze(0)
        return lambda: b @ a.mT
    if name == "linear":
        m, n, k, _ = sizes
        x, weights, bias = random(n, k), random(m, k), random(m)
        return lambda: torch.nn.functional.linear(x, weights, bias)
    if name.startswith("conv"):
        images, channels, side, outputs, taps, stride, groups = sizes
        x, w = random(images, channels, side, side), random(outputs, channels // groups, taps, taps)
        how = ([stride] * 2, [taps // 2] * 2, [1, 1], False, [0, 0], groups)
        y = torch.convolution(x, w, None, *how)
        if name == "conv":
            return lambda: torch.convolution(x, w, None, *how)
        wanted = [name == "conv-data", name == "conv-filter", False]
        return lambda: torch.ops.aten.convolution_backward(y, x, w, None, *how, wanted)
    if name.startswith("batch-norm"):
        images, channels, side = sizes
        x, scale = random(images, channels, side, side), random(channels)
        mean, variance = random(channels), random(channels).abs()
        arguments = (x, scale, scale, mean, variance, True, 0.1, 1e-5)
        y, *saved, reserve = torch.cudnn_batch_norm(*arguments)
        if name == "batch-norm":
            return lambda: torch.cudnn_batch_norm(*arguments)
        backward = torch.ops.aten.cudnn_batch_norm_backward
        return lambda: backward(x, y, scale, mean, variance, *saved, 1e-5, reserve)
    if name.startswith("lstm"):
        steps, batch, width, layers = sizes
        network = torch.nn.LSTM(width, width, layers, device="cuda", dtype=TYPES[kind])
        x = random(steps, batch, width).requires_grad_()
        if name == "lstm":
            return lambda: network(x)
        y = network(x)[0]
        inputs = [x, *network.parameters()]
        return lambda: torch.autograd.grad(y, inputs, y, retain_graph=True)
    if name == "fft":
        x = torch.view_as_complex(random(*sizes, 2))
        return lambda: torch.fft.fft(x)
    a = random(sizes[0], sizes[0])
    a = a @ a.T + sizes[0] * torch.eye(sizes[0], device="cuda")
    solve = {"potrf": torch.linalg.cholesky_ex, "getrf": torch.linalg.lu_factor_ex,
             "geqrf": torch.geqrf, "syevd": torch.linalg.eigh}[name]
    return lambda: solve(a)


def microseconds(call: Callable[[], object]) -> float:
    """The summed time of the library's kernels. PyTorch's own are left out."""
    call()
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(REPEATS):
            call()
        torch.cuda.synchronize()
    kernels = [it for it in profile.key_averages() if "at::native" not in it.key]
    return float(sum(it.device_time_total for it in kernels if it.key[:3] != "Mem")) / REPEATS


def main() -> None:
    torch.backends.cuda.preferred_linalg_library("cusolver")
    for line in Path(sys.argv[1]).read_text().splitlines():
        if line.startswith("#"):
            print(line)
        else:
            group, _, name, kind, *sizes = line.split()
            time = microseconds(prepare(name, kind, [int(size) for size in sizes]))
            print(f"{group:8} {time:8.2f}", name, kind, *sizes, flush=True)


if __name__ == "__main__":
    main()
