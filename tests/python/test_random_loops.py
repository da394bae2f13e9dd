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
        # In this step:
        self.passes_are_uneven = False
        self.was_edited = False
        self.has_local_pass = self.was_set_by_hand = False  # So the gradients are no means.
        self.reaches_a_parameter = False  # Of the last loss, on any rank.
        self.may_be_refused = False

    def run(self):
        for _ in range(STEPS):
            self.maybe(0.15, self.freeze_or_thaw)
            self.maybe(0.1, self.add_layer)
            self.maybe(0.1, self.change_type)
            self.maybe(0.07, self.make_optimizers)
            self.maybe(0.9, self.clear)
            self.may_be_refused |= self.maybe(0.1, self.fail_and_clear)
            self.passes_are_uneven = self.was_edited = False
            self.has_local_pass = self.was_set_by_hand = False
            self.maybe(0.06, self.skip_in_turns)
            for _ in range(self.random.choice([0, 1, 1, 1, 1, 2, 3])):
                self.maybe(1, self.accumulate)
                # Edits are mostly refused beside uneven passes, so they are rarer there.
                self.maybe(0.05 if self.passes_are_uneven else 0.25, self.edit)
            self.maybe(0.03 if self.passes_are_uneven else 0.15, self.set_by_hand)
            self.may_be_refused |= self.passes_are_uneven and self.was_edited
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
        self.reaches_a_parameter = any(reaches)

        def of_rank(rank):
            x = batch(number, rank).to(self.layers[0].weight.dtype).requires_grad_()
            for index, (layer, times) in enumerate(zip(self.layers, uses[rank], strict=True)):
                if fails and index == fails_at:
                    x.register_hook(fail)
                for _ in range(times):
                    x = (checkpoint(layer, x, use_reentrant=True) if times > 1 else layer(x)).tanh()
            return error_of(x)

        return self.t.mean(of_rank, absent)

    def accumulate(self):
        absent = [rank for rank in range(self.t.size) if self.random.random() < 0.04]
        self.backward(absent, is_local=self.random.random() < 0.25)

    def skip_in_turns(self):
        """Each rank leaves out a pass of its own choice, so all have as many."""
        passes = self.random.choice([2, 2, 3, 4])
        skipped = [self.random.randrange(passes) for _ in range(self.t.size)]
        usual = self.random.choice(self.edits())
        for index in range(passes):
            self.backward([rank for rank, its in enumerate(skipped) if its == index])
            if self.random.random() < 0.7:
                self.edit(usual if self.random.random() < 0.6 else None)

    def backward(self, absent, is_local=False):
        self.moves.append(f"{'local ' * is_local}pass without {absent}")
        loss = self.loss(absent)
        if self.reaches_a_parameter:
            self.has_local_pass = is_local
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

    def edits(self):
        return [self.clip_norm, self.clip_values, self.halve, self.clear, self.set_by_hand]

    def edit(self, move=None):
        move = move or self.random.choice(self.edits())
        # Clipping is not linear, so it goes only where the gradients are promised to be means.
        are_means = not (self.has_local_pass or self.was_set_by_hand)
        if are_means or move not in (self.clip_norm, self.clip_values):
            self.was_edited |= self.maybe(1, move)

    def set_by_hand(self):
        self.was_edited = self.was_set_by_hand = True
        parameter = self.random.choice(list(self.layers.parameters()))
        number, adds = self.random.randrange(10**6), self.random.random() < 0.5
        value = self.t.mean(lambda rank: noise(parameter.shape, number, rank)).to(parameter.dtype)
        if adds and parameter.grad is not None:
            parameter.grad += value
        else:
            parameter.grad = value

    def gradients(self):
        return [each.grad for each in self.layers.parameters() if each.grad is not None]

    def clip_norm(self):
        nn.utils.clip_grad_norm_(self.layers.parameters(), 0.05)

    def clip_values(self):
        """A rank that does so twice has the same bits as one that does so once."""
        for gradient in self.gradients():
            gradient.clamp_(-0.01, 0.01)

    def halve(self):
        for gradient in self.gradients():
            gradient /= 2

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
    assert endings["the weights"] >= 0.4 * endings.total()
