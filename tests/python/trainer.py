"""Lets one training loop run both as a plain process and as a rank of a job."""

import contextlib

import torch
from torch import nn

import gradsync
import gradsync.torch


class Trainer:
    """Without an overlap it is a plain process, which takes the data of all the ranks."""

    def __init__(self, overlap=None, size=2):
        self.overlap, self.size = overlap, size
        self.is_plain = overlap is None
        self.rank = 0 if self.is_plain else gradsync.rank()
        self.ranks = list(range(size)) if self.is_plain else [self.rank]
        torch.manual_seed(0)

    def wrap(self, optimizer, model):
        if not self.is_plain:
            gradsync.torch.DistributedOptimizer(optimizer, model, overlap=self.overlap)
        return optimizer

    def sgd(self, model, parameters=None):
        # With momentum and decay, a parameter that is given zeros differs from one that is skipped.
        parameters = model.parameters() if parameters is None else parameters
        return self.wrap(torch.optim.SGD(parameters, 0.1, 0.5, weight_decay=0.1), model)

    def no_sync(self, optimizer):
        return contextlib.nullcontext() if self.is_plain else optimizer.no_sync()

    def broadcast(self, model):
        if not self.is_plain:
            gradsync.torch.broadcast_parameters(model)

    def mean(self, of_rank, absent=()):
        """The mean of `of_rank(rank)` over this process's ranks, or None if all are absent."""
        values = [of_rank(rank) for rank in self.ranks if rank not in absent]
        return sum(values) / len(self.ranks) if values else None

    def loss(self, forward, step, absent=()):
        return self.mean(lambda rank: error_of(forward(batch(step, rank))), absent)

    def backward(self, forward, step, absent=()):
        if (loss := self.loss(forward, step, absent)) is not None:
            loss.backward()

    def steps(self, forward, optimizer, steps=range(3)):
        for step in steps:
            optimizer.zero_grad()
            self.backward(forward, step)
            optimizer.step()


def noise(shape, *seeds):
    return torch.randn(shape, generator=torch.Generator().manual_seed(hash(seeds) % 2**31))


def batch(step, rank):
    return noise((4, 5), step, rank)


def error_of(outputs):
    return (outputs - 1).square().mean()


def net():
    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 5))


def weights_of(model):
    return torch.cat([each.detach().double().flatten() for each in model.parameters()]).numpy()
