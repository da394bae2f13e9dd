"""Loops whose ranks have different backward passes, or whose passes fail."""

import contextlib

import numpy as np
import torch
from forked_jobs import run_job, values_of
from loop_suite import LoopSuite
from torch import nn
from torch.utils.checkpoint import checkpoint
from trainer import Trainer, batch, error_of, net, weights_of

suite = LoopSuite()


# Ranks whose passes and edits differ


@suite.refused("fewer backward passes that reached a parameter")
def clipping_while_one_rank_has_no_pass(t):
    model = net()
    optimizer = t.sgd(model)
    t.backward(model, 0, absent=[1])
    nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    optimizer.step()


@suite.refused("fewer backward passes that reached a parameter")
def one_rank_skips_a_step(t):
    model = net()
    optimizer = t.sgd(model)
    t.backward(model, 0)
    if t.rank == 0:
        optimizer.step()
    t.steps(model, optimizer)


@suite.refused("only some ranks changed or cleared the gradient of '0.weight'")
def one_rank_clears_the_means(t):
    model = net()
    optimizer = t.sgd(model)
    t.backward(model, 0)
    if t.rank == 0:
        optimizer.zero_grad()
    optimizer.step()


def skip_different_passes(t, model, optimizer, edits):
    """Rank r leaves out pass r. Each pass is followed by its edit, on all ranks."""
    optimizer.zero_grad()
    for index, edit in enumerate(edits):
        t.backward(model, index, absent=[index])
        if edit is not None:
            edit(model)
    optimizer.step()


def clamp(model):
    """To do so twice changes no bit, so the ranks' gradients end up equal, and wrong."""
    for each in model.parameters():
        if each.grad is not None:
            each.grad.clamp_(-0.01, 0.01)


@suite.loop
def ranks_skip_different_passes_between_the_same_edits(t):
    model = net()
    optimizer = t.sgd(model)
    for edits in ([None, clamp], [None, clamp, clamp], [None, nn.Module.zero_grad, clamp]):
        skip_different_passes(t, model, optimizer, edits)
    return model


@suite.refused("more often than others after it was averaged, as when they skip different backward")
def ranks_skip_different_passes_and_clip_after_each(t):
    model = net()
    skip_different_passes(t, model, t.sgd(model), [clamp, clamp])


@suite.refused("more often than others after it was averaged, as when they skip different backward")
def one_rank_clears_what_the_other_clips(t):
    model = net()
    skip_different_passes(t, model, t.sgd(model), [nn.Module.zero_grad, clamp, None])


@suite.refused("they have skipped different backward passes")
def clipping_between_skipped_passes_changes_only_a_part_of_the_sum(t):
    """The passes' gradients cancel out, so only a plain process has anything to clip."""
    model = nn.ParameterList([torch.zeros(1)])
    optimizer = t.sgd(model)
    for index, sign in enumerate((1, -1)):
        clamp(model)
        if t.rank != index:
            (sign * model[0].sum()).backward()
    optimizer.step()


@suite.refused("rank 1 left the job")
def one_rank_runs_out_without_join(t):
    model = net()
    t.steps(model, t.sgd(model), range(3 - t.rank))


# Passes that give a parameter a second gradient, or that fail


@suite.loop
def shared_block_of_varying_depth(t):
    model = net()
    optimizer = t.sgd(model)

    def loss_of(step, rank):
        x = batch(step, rank).requires_grad_()
        for _ in range(1 + (step + rank) % 3):
            x = checkpoint(model, x, use_reentrant=True)
        return error_of(x)

    for step in range(4):
        optimizer.zero_grad()
        t.mean(lambda rank: loss_of(step, rank)).backward()  # noqa: B023
        optimizer.step()
    return model


def fail_halfway(t, model, *, checkpointed=False):
    def forward(x):
        hidden = model[:2](x)
        hidden.register_hook(lambda _: 1 / 0)
        return (
            checkpoint(model[2], hidden, use_reentrant=True) if checkpointed else model[2](hidden)
        )

    with contextlib.suppress(ZeroDivisionError):
        t.backward(forward, 99)


@suite.loop
def all_ranks_fail_and_try_again(t):
    model = net()
    optimizer = t.sgd(model)
    for step in range(5):
        fail_halfway(t, model, checkpointed=step > 2)
        model.zero_grad(set_to_none=step % 2 == 0)
        t.backward(model, step)
        optimizer.step()
    return model


def test_without_overlap_one_rank_can_fail_and_try_again():
    for weights in values_of(one_rank_fails_and_tries_again, "none"):
        np.testing.assert_allclose(weights, one_rank_fails_and_tries_again(None), atol=1e-5)
    for outcome in run_job(one_rank_fails_and_tries_again, "backward"):
        assert "a backward pass raised on some ranks only" in outcome.error


def one_rank_fails_and_tries_again(overlap):
    t, model = Trainer(overlap), net()
    optimizer = t.sgd(model)
    t.steps(model, optimizer)
    if t.rank == 1:
        fail_halfway(t, model)
    t.steps(model, optimizer)
    return weights_of(model)


@suite.refused("was changed while it was being averaged")
def hook_changes_a_gradient_that_has_left(t):
    model = net()
    optimizer = t.sgd(model)
    t.steps(model, optimizer)

    def clamp(parameter):
        parameter.grad.clamp_(-1, 1)

    model[0].bias.register_post_accumulate_grad_hook(clamp)
    t.steps(model, optimizer)


test_loops_end_with_the_weights_of_a_plain_process = suite.test_of_weights()
test_loop_is_refused_with_its_cause = suite.test_of_refusals()
