"""Training loops that a GPU makes harder than the examples.

Each is written for `DistributedOptimizer`. A rehearsal's are smaller.
"""

import time
from collections.abc import Callable
from dataclasses import replace

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim import Optimizer

import gradsync.torch
from gpu_check.cases import Trained


def _distributed(optimizer: Optimizer, model: nn.Module) -> Optimizer:
    gradsync.torch.broadcast_parameters(model)
    return gradsync.torch.DistributedOptimizer(optimizer, model)


def _descend(optimizer: Optimizer, loss: Tensor) -> Tensor:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


def _trained(losses: list[Tensor]) -> Trained:
    return Trained(torch.stack(losses).tolist(), losses[0].device.type)


def _mlp(width: int, device: torch.device) -> nn.Module:
    layers = [nn.Linear(width, width), nn.GELU(), nn.Linear(width, width), nn.GELU()]
    return nn.Sequential(*layers, nn.Linear(width, 1)).to(device)


def own_collectives(device: torch.device, steps: int, small: bool) -> Trained:
    """PyTorch's communicator works while gradsync's does: in both passes, and between steps."""
    width = 4 if small else 256
    model: nn.Module = nn.Sequential(
        *(nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), nn.GELU()),
        *(nn.Conv2d(width, width, 3), nn.BatchNorm2d(width), nn.GELU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)),
    ).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    # It has no kernels for CPUs.
    if device.type == "cuda":
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    optimizer = _distributed(torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9), model)
    losses = []
    for _ in range(steps):
        labels = torch.randint(10, (16,), device=device)
        images = torch.randn(16, 3, 16, 16, device=device) + labels.view(-1, 1, 1, 1) / 5
        loss = _descend(optimizer, nn.functional.cross_entropy(model(images), labels)).clone()
        dist.all_reduce(loss)
        losses.append(loss / dist.get_world_size())
    return _trained(losses)


def side_stream(device: torch.device, steps: int, small: bool) -> Trained:
    """On a stream of its own, with kernels so long that the CPU runs ahead of them."""
    width = 16 if small else 2048
    streams = torch.get_device_module(device)
    with streams.stream(streams.Stream()):
        model = _mlp(width, device)
        optimizer = _distributed(torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9), model)
        losses = []
        for _ in range(steps):
            inputs = torch.randn(8 * width, width, device=device)
            losses.append(_descend(optimizer, nn.functional.mse_loss(model(inputs), inputs[:, :1])))
        return _trained(losses)


def runs_ahead(device: torch.device, steps: int, small: bool) -> Trained:
    """Before the last backward pass, the GPU is given half a second of work."""
    width = 16 if small else 256
    model = _mlp(width, device)
    optimizer = _distributed(torch.optim.SGD(model.parameters(), lr=0.05), model)
    losses, ran_ahead = [], None
    for step in range(steps):
        inputs = torch.randn(64, width, device=device)
        loss = nn.functional.mse_loss(model(inputs), inputs[:, :1])
        optimizer.zero_grad()
        is_watched = device.type == "cuda" and step == steps - 1
        if is_watched:
            torch.cuda._sleep(1_000_000_000)  # In cycles.
        loss.backward()
        if is_watched:
            ran_ahead = not torch.cuda.current_stream().query()
        optimizer.step()
        losses.append(loss.detach())
    return replace(_trained(losses), ran_ahead=ran_ahead)


def scaled_float16(device: torch.device, steps: int, small: bool) -> Trained:
    """A loss scale and clipping, which read the means before the update."""
    width = 16 if small else 1024
    model = _mlp(width, device)
    optimizer = _distributed(torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), model)
    scaler = torch.amp.GradScaler(device.type, init_scale=1024)
    losses = []
    for _ in range(steps):
        inputs = torch.randn(256, width, device=device)
        with torch.autocast(device.type, torch.float16):
            outputs = model(inputs)
        loss = nn.functional.mse_loss(outputs.float(), inputs[:, :1])
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.detach())
    return _trained(losses)


def timed_transformer(device: torch.device, steps: int, small: bool) -> Trained:
    """98 million parameters in bfloat16, on 16 x 512 tokens. The first quarter is warm-up."""
    words, width, depth, length = (32, 24, 1, 4) if small else (8192, 768, 12, 512)
    with device:
        layers = [
            nn.TransformerEncoderLayer(width, 12, 4 * width, 0, batch_first=True, norm_first=True)
            for _ in range(depth)
        ]
        model = nn.Sequential(
            nn.Embedding(words, width), *layers, nn.LayerNorm(width), nn.Linear(width, words)
        )
    optimizer = _distributed(torch.optim.AdamW(model.parameters(), lr=1e-4), model)

    def take_steps(count: int) -> list[Tensor]:
        losses = []
        for _ in range(count):
            text = torch.randint(words, (16, length), device=device)
            with torch.autocast(device.type, torch.bfloat16):
                loss = nn.functional.cross_entropy(model(text).flatten(0, 1), text.flatten())
            losses.append(_descend(optimizer, loss))
        # Under full overlap, this applies the last update.
        for parameter in model.parameters():
            parameter.detach()
        torch.get_device_module(device).synchronize()
        return losses

    warm_up = take_steps(max(2, steps // 4))
    began = time.perf_counter()
    timed = take_steps(steps - len(warm_up))
    seconds = (time.perf_counter() - began) / len(timed)
    return replace(_trained(warm_up + timed), step_seconds=seconds)


LOOPS: dict[str, Callable[[torch.device, int, bool], Trained]] = {
    loop.__name__: loop
    for loop in (own_collectives, side_stream, runs_ahead, scaled_float16, timed_transformer)
}
