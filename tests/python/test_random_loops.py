"""Random training loops end with the weights of a plain process or an error, and never otherwise.

LOOP_SEEDS=FIRST:LAST tries other loops than the usual ones.
"""

import collections
import contextlib
import os
import random

import numpy as np
import pytest
import torch
from forked_jobs import run_job
from jobs import MODES
from torch import nn
from torch.utils.checkpoint import checkpoint
from trainer import Trainer, batch, error_of, noise, weights_of

import gradsync

SEEDS = range(*map(int, os.environ.get("LOOP_SEEDS", "0:120").split(":")))
STEPS = 6


class InjectedError(Exception):
    pass


def fail(_gradient):
    raise InjectedError


class RandomLoop:
    """A seed gives the same moves on every rank and in a plain process."""

    def __init__(self, seed, trainer):
        self.t, self.random = trainer, random.Random(seed)
        self.moves = []
        self.layers = nn.ModuleList(nn.Linear(5, 5) for _ in range(3))
        self.make_optimizers()
        self.late_rank = None
        self.passes_are_uneven = False  # In this step.
        self.may_be_refused = False

    def run(self):
        for _ in range(STEPS):
            self.maybe(0.15, self.freeze_or_thaw)
            self.maybe(0.1, self.add_layer)
            self.maybe(0.1, self.change_type)
            self.maybe(0.07, self.make_optimizers)
            self.maybe(0.9, self.clear)
            self.may_be_refused |= self.maybe(0.1, self.fail_and_clear)
            # Passes are matched by their order, so two ranks that each skip one look like none.
            self.late_rank, self.passes_are_uneven = self.random.randrange(self.t.size), False
            for _ in range(self.random.choice([0, 1, 1, 1, 1, 2, 3])):
                self.maybe(1, self.accumulate)
            # These are mostly refused after uneven passes, so they are rarer there.
            chance = 0.05 if self.passes_are_uneven else 0.2
            edits = [self.maybe(chance, self.set_by_hand), self.maybe(chance, self.clip)]
            self.may_be_refused |= self.passes_are_uneven and any(edits)
            self.may_be_refused |= self.maybe(0.01, self.drift)
            for optimizer in self.optimizers:
                optimizer.step()
        return weights_of(self.layers)

    def maybe(self, chance, move):
        if happens := self.random.random() < chance:
            self.moves.append(move.__name__)
            move()
        return happens

    def make_optimizers(self):
        """One for all, one for each part, or one for a part beside one for all."""
        whole, first, rest = self.layers, self.layers[:1], self.layers[1:]
        parts = self.random.choice([[whole], [whole], [first, rest], [first, whole]])
        self.optimizers = [self.t.sgd(part) for part in parts]

    def freeze_or_thaw(self):
        layer = self.random.choice(self.layers)
        layer.requires_grad_(not layer.weight.requires_grad)

    def add_layer(self):
        layer = nn.Linear(5, 5, dtype=self.layers[0].weight.dtype)
        self.layers.append(layer)
        if self.random.random() < 0.5:
            self.optimizers[-1].add_param_group({"params": layer.parameters(), "lr": 0.05})
        else:
            self.optimizers[-1].param_groups[0]["params"] += layer.parameters()
        self.optimizers[-1].zero_grad()

    def change_type(self):
        is_double = self.layers[0].weight.dtype == torch.float64
        self.layers.to(torch.float32 if is_double else torch.float64)
        for optimizer in self.optimizers:
            optimizer.state.clear()

    def clear(self):
        set_to_none = self.random.random() < 0.7
        for holder in self.random.choice([self.optimizers, [self.layers]]):
            holder.zero_grad(set_to_none=set_to_none)

    def loss(self, absent=(), fails=False):
        """Each rank may leave a layer out, or use it twice through reentrant checkpoints."""
        number, fails_at = self.random.randrange(10**6), self.random.randrange(len(self.layers))
        everyone = range(self.t.size)
        uses = [[self.random.choice([1] * 14 + [0, 2]) for _ in self.layers] for _ in everyone]

        trained = [layer.weight.requires_grad for layer in self.layers]
        reaches = {
            rank not in absent and any(np.multiply(uses[rank], trained)) for rank in everyone
        }
        self.passes_are_uneven |= len(reaches) > 1

        def of_rank(rank):
            x = batch(number, rank).to(self.layers[0].weight.dtype).requires_grad_()
            for index, (layer, times) in enumerate(zip(self.layers, uses[rank], strict=True)):
                if fails and index == fails_at:
                    x.register_hook(fail)
                for _ in range(times):
                    x = (checkpoint(layer, x, use_reentrant=True) if times > 1 else layer(x)).tanh()
            return error_of(x)

        return self.t.mean(of_rank, absent)

    def maybe_skip(self, chance):
        """The ranks that leave this pass out."""
        absent = [self.late_rank] if self.random.random() < chance else []
        self.moves += ["skip"] * len(absent)
        return absent

    def accumulate(self):
        is_local = self.random.random() < 0.25
        self.moves += ["no_sync"] * is_local
        loss = self.loss(self.maybe_skip(0.12))
        with contextlib.ExitStack() as stack:
            for optimizer in self.optimizers if is_local else []:
                stack.enter_context(self.t.no_sync(optimizer))
            if loss is not None:
                loss.backward()

    def fail_and_clear(self):
        """The pass raises halfway on all ranks, or on one."""
        everyone = range(self.t.size)
        only = self.random.choice([None, None, None, self.random.choice(everyone)])
        absent = [] if only is None else [rank for rank in everyone if rank != only]
        with contextlib.suppress(InjectedError):
            if (loss := self.loss(absent, fails=True)) is not None:
                loss.backward()
        # What a failed pass leaves is undefined, so even zeros in place of None would differ.
        self.layers.zero_grad()

    def set_by_hand(self):
        parameter = self.random.choice(list(self.layers.parameters()))
        number, adds = self.random.randrange(10**6), self.random.random() < 0.5
        value = self.t.mean(lambda rank: noise(parameter.shape, number, rank)).to(parameter.dtype)
        if adds and parameter.grad is not None:
            parameter.grad += value
        else:
            parameter.grad = value

    def clip(self):
        """It is not linear, so it goes where the gradients are promised to be means."""
        self.clear()
        if (loss := self.loss(self.maybe_skip(0.05))) is not None:
            loss.backward()
        nn.utils.clip_grad_norm_(self.layers.parameters(), 0.05)

    def drift(self):
        """A bug of the script's, which no plain process has."""
        parameter = self.random.choice(list(self.layers.parameters()))
        if self.t.rank == 1:
            parameter.data += 0.01


def run_loops(seeds, overlap, size):
    """Runs loops until one fails, which may end the job."""
    weights = []
    for seed in seeds:
        loop = RandomLoop(seed, Trainer(overlap, size))
        try:
            weights.append(loop.run())
        except gradsync.Error as error:
            return weights, str(error)
        if "drift" in loop.moves:
            break  # The next loop would be the one to hear of it.
    return weights, ""


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("overlap", "size"), [("none", 2), ("backward", 3), ("full", 2)])
def test_loop_ends_with_the_weights_of_a_plain_process_or_an_error(mode, overlap, size):
    share = 2 * ["none", "backward", "full"].index(overlap) + MODES.index(mode)
    seeds = list(SEEDS[share::6])
    endings = collections.Counter()
    while seeds:
        outcomes = run_job(run_loops, seeds, overlap, size, ranks=size, mode=mode)
        finished = min(len(outcome.value[0]) for outcome in outcomes)
        errors = [outcome.value[1] or outcome.error for outcome in outcomes]
        assert all(errors) or not any(errors), (seeds[finished:][:1], errors)
        # An error at shutdown is that of the last loop.
        finished -= any(errors) and not any(outcome.value[1] for outcome in outcomes)
        for index, seed in enumerate(seeds[:finished]):
            plain = RandomLoop(seed, Trainer(None, size))
            expected = plain.run()
            for outcome in outcomes:
                found, story = outcome.value[0][index], f"seed {seed}: {plain.moves}"
                np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=story)
        endings["the weights"] += finished
        if any(errors):
            plain = RandomLoop(seeds[finished], Trainer(None, size))
            plain.run()
            assert plain.may_be_refused, (seeds[finished], plain.moves, errors)
            endings["an error"] += 1
        seeds = seeds[finished + any(errors) :]
    print(dict(endings))
    assert endings["the weights"] >= 0.6 * endings.total()
