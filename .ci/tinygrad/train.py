"""Trains a two-layer network on XOR under TinyJit, and checks that it learns."""

import sys

from tinygrad import Context, Tensor, TinyJit, nn

Tensor.manual_seed(1)
inputs = Tensor([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]]).realize()
targets = Tensor([[0.0], [1.0], [1.0], [0.0]]).realize()
layers = [nn.Linear(2, 16), Tensor.tanh, nn.Linear(16, 1)]
optimizer = nn.optim.SGD(nn.state.get_parameters(layers), lr=0.1, momentum=0.9)


@TinyJit
def step():
    optimizer.zero_grad()
    loss = (inputs.sequential(layers) - targets).square().mean().backward()
    return loss.realize(*optimizer.schedule_step())


with Context(TRAINING=1):
    losses = [step().item() for _ in range(150)]
print(f"loss {losses[0]:.4f} -> {losses[-1]:.4f} on {inputs.device}")
assert inputs.device == (sys.argv[1:] or ["NV"])[0] and losses[-1] < 0.01 < losses[0]
