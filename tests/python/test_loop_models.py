"""Loops whose weights start apart, or whose models and optimizers change or are unusual."""

import collections
import gc
import weakref

import numpy as np
import pytest
import torch
from forked_jobs import values_of
from jobs import free_port
from loop_suite import LoopSuite
from torch import nn
from torch.optim import SGD, Adam, Optimizer
from trainer import Trainer, batch, error_of, net, noise, weights_of

import gradsync
import gradsync.torch

suite = LoopSuite()


# The first weights


@suite.refused("parameter '3.weight' differs between the ranks")
def late_layer_differs(t):
    model = net()
    optimizer = t.sgd(model)
    t.steps(model, optimizer)
    torch.manual_seed(t.rank)
    model.append(nn.Linear(5, 5))
    optimizer.add_param_group({"params": model[3].parameters()})
    t.steps(model, optimizer, [3])


@suite.refused("parameter '0.bias' differs between the ranks")
def frozen_layer_differs(t):
    model = net()
    model[0].requires_grad_(False).bias.add_(t.rank)
    t.steps(model, t.sgd(model, model[2].parameters()), [0])


@suite.loop
def weights_are_broadcast_after_a_first_pass(t):
    torch.manual_seed(t.rank)
    model = net()
    optimizer = t.sgd(model)
    t.backward(model, 0)
    t.broadcast(model)
    t.steps(model, optimizer)
    return model


@suite.loop
def sharpness_aware(t):
    """Each rank climbs its own gradient, so the weights differ during the averaged pass."""
    model = net()
    optimizer, parameters = t.sgd(model), list(model.parameters())

    def gradients_uphill(step, rank):
        optimizer.zero_grad()
        with t.no_sync(optimizer):
            error_of(model(batch(step, rank))).backward()
        saved = [each.detach().clone() for each in parameters]
        for each in parameters:
            each.data += 0.05 * each.grad
        optimizer.zero_grad()
        error_of(model(batch(step, rank))).backward()
        for each, values in zip(parameters, saved, strict=True):
            each.data.copy_(values)
        return [each.grad for each in parameters]

    for step in range(3):
        by_rank = [gradients_uphill(step, rank) for rank in t.ranks]
        for each, *gradients in zip(parameters, *by_rank, strict=True):
            each.grad = sum(gradients) / len(gradients)
        optimizer.step()
    return model


@suite.loop
def strided_parameter(t):
    model = net()
    model.scale = nn.Parameter(torch.randn(5, 3)[:, 1])
    model.shift = nn.Parameter(torch.randn(1, 3)[:, 1])
    t.steps(lambda x: model(x) * model.scale + model.shift, t.sgd(model))
    return model


# Models and optimizers that change


@suite.loop
def retrained_in_float64(t):
    model = net()
    t.steps(model, t.sgd(model))
    model.double()
    t.steps(lambda x: model(x.double()), t.sgd(model))
    return model


@suite.loop
def type_and_shape_change_under_one_optimizer(t):
    model = net()
    optimizer = t.wrap(SGD(model.parameters(), 0.1), model)
    t.steps(model, optimizer)
    model.double().zero_grad()
    t.steps(lambda x: model(x.double()), optimizer)
    for each in model[2].parameters():
        each.data, each.grad = each.data[:3].clone(), None
    t.steps(lambda x: model(x.double()), optimizer)
    return model


@suite.loop
def head_is_replaced_without_a_word(t):
    model = net()
    optimizer = t.sgd(model)
    t.steps(model, optimizer)
    model[0].requires_grad_(False).zero_grad()
    model[2] = nn.Linear(7, 2)
    optimizer.param_groups[0]["params"][2:] = model[2].parameters()
    for step in range(3):
        optimizer.zero_grad()
        t.backward(model, step)
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    return model


@suite.loop
def layer_is_frozen_for_long_and_thawed(t):
    model = net()
    optimizer = t.sgd(model)
    for is_frozen, steps in [(False, 2), (True, 20), (False, 2)]:
        model[0].requires_grad_(not is_frozen)
        t.steps(model, optimizer, range(steps))
    return model


@suite.loop
def later_optimizer_is_not_wrapped(t):
    model = net()
    t.steps(model, t.sgd(model))
    model.append(nn.Linear(5, 5))
    t.steps(model, Adam(model.parameters()))
    return model


@suite.loop
def state_is_reset_between_steps(t):
    model = net()
    optimizer = t.sgd(model)
    t.steps(model, optimizer)
    optimizer.state.clear()
    t.steps(model, optimizer)
    return model


@suite.loop
def hook_clips_before_each_step(t):
    model = net()
    optimizer = t.sgd(model)

    def clip(*_):
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)

    optimizer.register_step_pre_hook(clip)
    t.steps(model, optimizer)
    return model


@suite.loop
def model_is_collected_on_one_rank_after_its_last_pass(t):
    trial = net()
    t.sgd(trial)
    t.backward(trial, 0)
    kept = [trial] * t.rank
    del trial
    model = net()
    t.steps(model, t.sgd(model))
    kept.clear()
    return model


@pytest.mark.parametrize("overlap", ["backward", "full"])
def test_deleted_models_are_released(overlap):
    assert values_of(train_and_delete, overlap) == [[]] * 2


def train_and_delete(overlap):
    t, survivors = Trainer(overlap), []
    for trial in range(4):
        model = net()
        optimizer = t.sgd(model)
        t.steps(model, optimizer)
        if trial % 2 and t.rank == 1:
            model.cycle = [model]  # This rank collects it later than the other.
        else:
            survivors.append(weakref.ref(model[0].weight))
        del model, optimizer
        if trial == 0:
            gc.collect()  # PyTorch's first optimizer is left in a cycle.
    gc.collect()
    return [each for each in survivors if each() is not None]


@pytest.mark.parametrize("overlap", ["backward", "full"])
def test_model_and_optimizer_outlive_their_job(overlap):
    t, model = Trainer(), net()
    optimizer = t.sgd(model)
    for _ in range(3):
        t.steps(model, optimizer)
    for weights in values_of(train_in_two_jobs, overlap, free_port()):
        np.testing.assert_allclose(weights, weights_of(model), atol=1e-5)


def train_in_two_jobs(overlap, port):
    alone, t, model = Trainer(), Trainer(overlap), net()
    optimizer = t.sgd(model)
    t.steps(model, optimizer)
    gradsync.shutdown()
    alone.steps(model, optimizer)
    gradsync.init(coordinator=f"127.0.0.1:{port}", rank=t.rank, size=2)
    with pytest.raises(gradsync.Error, match="belongs to a job that has ended"):
        optimizer.step()
    t.steps(model, t.wrap(optimizer, model))
    return weights_of(model)


# Broadcasts, and optimizers of other kinds


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = torch.rand(()).item()

    def get_extra_state(self):
        return {"factor": np.float32(self.factor)}

    def set_extra_state(self, state):
        self.factor = float(state["factor"])

    def forward(self, x):
        return x * self.factor


@suite.loop
def state_that_state_dict_has_no_tensor_for(t):
    torch.manual_seed(t.rank)
    model = net().append(Scaled())
    model.register_buffer("projection", torch.randn(5, 5), persistent=False)
    model.register_buffer("cache", torch.randn(3 + t.rank), persistent=False)
    t.broadcast(model)
    t.steps(lambda x: model(x @ model.projection) * model.cache.mean(), t.sgd(model))
    return model


@suite.loop
def scripted_model(t):
    torch.manual_seed(t.rank)
    model = torch.jit.script(net())
    t.broadcast(model)
    optimizer = t.sgd(model)
    for step in range(3):
        t.steps(model, optimizer, [step])
        if not t.is_plain:
            optimizer.synchronize()
    return model


@suite.loop
def model_is_traced_after_a_step(t):
    model = net()
    t.steps(model, t.sgd(model))
    torch.jit.trace(model, batch(0, 0), check_trace=False)(batch(0, 0))
    return model


@suite.loop
def numpy_values_in_the_state(t):
    model = net()
    optimizer = t.wrap(Adam(model.parameters(), np.float32(0.01 + t.rank)), model)
    extras = [np.int64(3), np.bool_(True), np.float16(2), np.str_("a"), np.arange(3), np.zeros(0)]
    scale = np.full(5, 1.0 + t.rank, np.float32)
    if t.rank == 0:
        optimizer.param_groups[0]["extras"] = extras
    if not t.is_plain:
        gradsync.torch.broadcast_optimizer_state(optimizer)
        gradsync.torch.broadcast_parameters({"scale": scale})
    np.testing.assert_equal(optimizer.param_groups[0]["extras"], extras)
    t.steps(lambda x: model(x) * torch.from_numpy(scale), optimizer)
    return model


class Wrapper(Optimizer):
    """Like many in the wild, it never calls Optimizer.__init__."""

    def __init__(self, inner):
        self.inner, self.defaults = inner, inner.defaults
        self.param_groups, self.state = inner.param_groups, inner.state
        self._optimizer_step_pre_hooks = collections.OrderedDict()
        self._optimizer_step_post_hooks = collections.OrderedDict()

    def step(self, closure=None):
        return self.inner.step(closure)


@suite.loop
def wrapper_optimizer(t):
    model = net()
    optimizer = t.wrap(Wrapper(SGD(model.parameters(), 0.1 + t.rank, 0.9)), model)
    if not t.is_plain:
        gradsync.torch.broadcast_optimizer_state(optimizer)
    t.steps(model, optimizer)
    optimizer.param_groups[0]["lr"] /= 2
    t.steps(model, optimizer)
    return model


class Bare(Optimizer):
    def __init__(self, parameters):
        self.param_groups = [{"params": list(parameters)}]

    def zero_grad(self):
        raise NotImplementedError

    @torch.no_grad()
    def step(self):
        for each in self.param_groups[0]["params"]:
            each -= 0.1 * each.grad


@suite.loop
def optimizer_without_hooks_or_state(t):
    model = net()
    optimizer = t.wrap(Bare(model.parameters()), model)
    for each in model.parameters():
        each.grad = t.mean(lambda rank: noise(each.shape, rank))  # noqa: B023
    optimizer.step()
    return model


test_loops_end_with_the_weights_of_a_plain_process = suite.test_of_weights()
test_loop_is_refused_with_its_cause = suite.test_of_refusals()
