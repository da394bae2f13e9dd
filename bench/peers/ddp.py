"""Times the steps of vgg16-cifar under DistributedDataParallel, as `gradsync train` does."""

import math
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

from bench.peers.gloo_group import joined

CLASSES = 10
UNTIMED_STEPS = 2


def vgg16_cifar() -> nn.Module:
    """The model of models/vgg.cc, in the same memory format."""
    layers = []
    inputs = 3
    for depth, outputs in [(2, 64), (2, 128), (3, 256), (3, 512), (3, 512)]:
        for _ in range(depth):
            convolution = nn.Conv2d(inputs, outputs, kernel_size=3, padding=1)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
            inputs = outputs
        layers.append(nn.MaxPool2d(2))
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(inputs, CLASSES))
    return model.to(memory_format=torch.channels_last)


def mean_step_seconds(batch_size: int, steps: int, learning_rate: float, momentum: float) -> float:
    torch.set_num_threads(1)
    torch.manual_seed(dist.get_rank())
    model = nn.parallel.DistributedDataParallel(
        vgg16_cifar(), gradient_as_bucket_view=True, forward_sync_buffers=False
    )
    optimizer = torch.optim.SGD(model.parameters(), learning_rate, momentum, fused=True)
    images = torch.randn(steps, batch_size, 32, 32, 3).permute(0, 1, 4, 2, 3)
    labels = torch.randint(CLASSES, (steps, batch_size))

    starts = []
    for step in range(steps):
        starts.append(time.perf_counter())
        loss = nn.functional.cross_entropy(model(images[step]), labels[step])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if not math.isfinite(loss.item()):
            sys.exit(f"DDP's loss is not finite at step {step}")
    return (time.perf_counter() - starts[UNTIMED_STEPS]) / (steps - UNTIMED_STEPS)


if __name__ == "__main__":
    with joined() as (batch, count, rate, beta):
        result = mean_step_seconds(int(batch), int(count), float(rate), float(beta))
        if dist.get_rank() == 0:
            print(result)
