"""Compares the summed time of one training step's kernels and library calls with a real H100's.

    python step_time.py [MODEL...]            runs each under `egpusim exec`, and compares
    python step_time.py --record [MODEL...]   on a real GPU, prints what step_time.txt holds

With --each, either lists every launch too. $EGPUSIM names the program.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import train
from torch import Tensor, nn

RECORDED = Path(__file__).with_suffix(".txt")
TOLERANCE = 0.25
# `torch.cuda._sleep` launches it, and so marks where a step starts.
MARKER = "spin_kernel"

Launches = list[tuple[str, float]]


def perceptron() -> tuple[nn.Module, Tensor]:
    layers = [nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)]
    return nn.Sequential(*layers), torch.randn(256, 784)


def convolutional() -> tuple[nn.Module, Tensor]:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    layers = [*stage(3, 32), *stage(32, 64), *stage(64, 128), nn.Flatten(), nn.Linear(2048, 10)]
    return nn.Sequential(*layers), torch.randn(32, 3, 32, 32)


def transformer() -> tuple[nn.Module, Tensor]:
    layers = [nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(2)]
    model = nn.Sequential(nn.Embedding(1000, 256), *layers, nn.Flatten(), nn.Linear(64 * 256, 10))
    return model, torch.randint(1000, (8, 64))


def small(name: str) -> Callable[[], tuple[nn.Module, Tensor]]:
    return lambda: (train.MODELS[name](), train.dataset(name)[: train.BATCH][0])


MODELS = {"perceptron": perceptron, "cnn": convolutional, "transformer": transformer} | {
    f"small-{name}": small(name) for name in train.MODELS}


def warmed_up(name: str) -> Callable[[], None]:
    """A step, whose first run has made the optimiser's state."""
    torch.manual_seed(1)
    model, inputs = (it.cuda() for it in MODELS[name]())
    labels = torch.randint(10, inputs.shape[:1]).cuda()
    optimiser = (torch.optim.AdamW(model.parameters()) if name == "transformer"
                 else torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9))

    def step() -> None:
        torch.cuda._sleep(1)
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimiser.step()
        torch.cuda.synchronize()

    step()
    return step


def real(name: str) -> Launches:
    """The median of nine steps, each profiled by itself."""
    step, runs = warmed_up(name), list[Launches]()
    for _ in range(9):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            step()
        runs.append([(it.name, it.device_time_total) for it in profile.events()
                     if it.device_time_total and not it.name.startswith(("Memcpy", "Memset"))
                     and MARKER not in it.name])
    return sorted(runs, key=total)[4]


def simulated(name: str) -> Launches:
    egpusim = os.environ.get("EGPUSIM", "egpusim")
    with tempfile.TemporaryDirectory() as folder:
        trace = f"{folder}/step.trace"
        options = ["--quiet", "--gpu", "h100", "--trace", trace, "--trace-detail", "events"]
        subprocess.run([egpusim, "exec", *options, "--", sys.executable, __file__, "--step", name],
                       check=True)
        shown = subprocess.check_output([egpusim, "trace", "show", trace, "--kind", "kernel", "--json"])
    launches = [(it["text"], it["values"]["busy"] / 1e6)
                for it in map(json.loads, shown.splitlines())]
    start = max(index for index, (kernel, _) in enumerate(launches) if MARKER in kernel)
    return launches[start + 1 :]


def total(launches: Launches) -> float:
    return sum(time for _, time in launches)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--each", action="store_true")
    parser.add_argument("--step", action="store_true", help=argparse.SUPPRESS)
    options, failures = parser.parse_args(), 0
    for name in options.models:
        if options.step:
            warmed_up(name)()
            continue
        launches = real(name) if options.record else simulated(name)
        if options.each:
            for kernel, time in launches:
                print(f"# {time:8.2f} {kernel}")
        if options.record:
            print(f"{name} {total(launches):.1f}")
            continue
        lines = (line.split() for line in RECORDED.read_text().splitlines())
        measured = next(float(words[1]) for words in lines if words[0] == name)
        error = total(launches) / measured - 1
        failures += abs(error) > TOLERANCE
        print(f"{name}: {total(launches):.1f} us against {measured}, {error:+.0%}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
