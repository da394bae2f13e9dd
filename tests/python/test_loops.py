"""Training loops that must end with the weights of one plain process, or be refused."""

import collections
import contextlib
import gc
import weakref

import numpy as np
import pytest
import torch
from forked_jobs import run_job, values_of
from jobs import MODES, free_port
from torch import nn
from torch.optim import SGD, Adam, Optimizer
from torch.utils.checkpoint import checkpoint
from trainer import Trainer, batch, error_of, net, noise, weights_of

import gradsync
import gradsync.torch

SETTINGS = [(mode, overlap) for mode in MODES for overlap in ("backward", "full")]
SETTINGS.append(("allreduce", "none"))
LOOPS = {}
REFUSED = {}


def loop(function):
    LOOPS[function.__name__] = function
    return function


def refused(message):
    def register(function):
        REFUSED[function.__name__] = (function, message)
        return function

    return register


# Optimizers that overlap


@loop
def parts_then_whole(t):
    first, rest = nn.Linear(5, 256), nn.Sequential(nn.Linear(256, 256), nn.Linear(256, 256))
    model = nn.Sequential(first, rest)
    optimizers = [t.wrap(SGD(part.parameters(), 0.01), part) for part in (first, rest, model)]
    t.steps(model, optimizers[-1], range(30))
    return model


@loop
def part_and_whole_both_step(t):
    model = net()
    whole, part = t.sgd(model), t.sgd(model[0])
    for step in range(3):
        t.steps(model, whole, [step])
        part.step()
    return model


@loop
def ranks_use_different_models(t):
    models = nn.ModuleList([net(), net()])
    optimizers = [t.sgd(model) for model in models]
    for step in range(3):
        models.zero_grad()
        t.mean(lambda rank: error_of(models[(rank + step) % 2](batch(step, rank)))).backward()  # noqa: B023
        for optimizer in optimizers:
            optimizer.step()
    return models


# Gradients that no backward pass has averaged


@loop
def one_gradient_set_by_hand(t):
    model = net()
    layers = list(model.parameters())
    model.gate = nn.Parameter(torch.ones(5))
    for_layers, for_gate = t.sgd(model, layers), t.sgd(model, [model.gate])
    for step in range(3):
        loss = t.loss(lambda x: model(x) * model.gate, 10 + step)
        (model.gate.grad,) = torch.autograd.grad(loss, model.gate)
        for_gate.step()
        t.steps(lambda x: model(x) * model.gate, for_layers, [step])
    return model


@loop
def gradients_set_by_hand_are_synchronized_and_clipped(t):
    model = net()
    optimizer, parameters = t.sgd(model), list(model.parameters())
    for step in range(4):
        gradients = torch.autograd.grad(t.loss(model, step), parameters)
        for each, gradient in zip(parameters, gradients, strict=True):
            each.grad = each.grad.copy_(gradient) if step % 2 else gradient
        if not t.is_plain:
            optimizer.synchronize()
        nn.utils.clip_grad_norm_(parameters, 0.1)
        optimizer.step()
        if t.rank == 1:
            optimizer.synchronize()
    return model


@loop
def only_one_rank_synchronizes_between_steps(t):
    model = net()
    # This update writes to the gradients.
    optimizer = t.wrap(SGD(model.parameters(), 0.1, 0.5, nesterov=True, foreach=True), model)
    for step in range(4):
        t.backward(model, step)
        if step < 2:
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        for _ in range(2):
            if t.rank == 1:
                optimizer.synchronize()
            optimizer.zero_grad(set_to_none=False)
    return model


@loop
def gradient_added_to_after_backward(t):
    model = net()
    optimizer = t.sgd(model)
    for step in range(3):
        optimizer.zero_grad()
        t.backward(model, step)
        model[0].bias.grad += t.mean(lambda rank: torch.eye(7)[rank])
        optimizer.step()
    return model


@loop
def old_gradient_refilled_through_data(t):
    model = net()
    optimizer = t.sgd(model)
    t.steps(model, optimizer, [0])
    for _ in range(2):
        for each in model.parameters():
            each.grad.data.fill_(t.mean(lambda rank: 1.0 - 3 * rank))
        optimizer.step()
    return model


@loop
def one_tensor_as_two_gradients(t):
    model = nn.ParameterList(torch.zeros(100_000) for _ in range(2)).requires_grad_(False)
    optimizer = t.sgd(model)
    for step in range(3):
        model[0].grad = model[1].grad = t.mean(lambda rank: noise(100_000, step, rank))  # noqa: B023
        optimizer.step()
    return model


@loop
def gradients_are_views_of_one_buffer(t):
    model = net()
    optimizer, sizes = t.sgd(model), [each.numel() for each in model.parameters()]
    flat = torch.zeros(sum(sizes))
    for each, view in zip(model.parameters(), flat.split(sizes), strict=True):
        each.grad = view.view_as(each)
    for step in range(3):
        flat.zero_()
        t.backward(model, step)
        flat.clamp_(-0.1, 0.1)
        optimizer.step()
    return model


@loop
def backward_reaches_no_parameter_on_one_rank(t):
    model = net()
    optimizers = [t.sgd(model, model[index].parameters()) for index in (0, 2)]
    for step in range(6):
        model.zero_grad()
        loss = t.loss(model, step, absent=[1] if step % 2 else [])
        (torch.zeros((), requires_grad=True) if loss is None else loss).backward()
        optimizers[step % 2].step()
    return model


@loop
def one_rank_has_fewer_passes(t):
    model = net()
    optimizer = t.sgd(model)
    for step in range(3):
        optimizer.zero_grad()
        for index in range(3):
            t.backward(model, 3 * step + index, absent=[0] if index == step else [])
        optimizer.step()
    return model


@loop
def first_pass_is_thrown_away_and_one_rank_skips_a_layer(t):
    model = net()
    optimizer = t.sgd(model)
    t.backward(model, 0)
    optimizer.zero_grad()
    t.mean(lambda rank: error_of(model[: 1 + 2 * rank](batch(1, rank)))).backward()
    optimizer.step()
    return model


@loop
def closure_sets_gradients_by_hand(t):
    model = net()
    optimizer, parameters = t.sgd(model), list(model.parameters())

    def closure():
        gradients = torch.autograd.grad(t.loss(model, 0), parameters)
        for each, gradient in zip(parameters, gradients, strict=True):
            each.grad = gradient

    optimizer.step(closure)
    optimizer.step(closure=closure)
    return model


@loop
def only_one_rank_measures_the_norm(t):
    model = net()
    optimizer = t.sgd(model)
    for step in range(3):
        optimizer.zero_grad()
        t.backward(model, step)
        if t.rank == 0:
            assert sum(each.grad.norm() for each in model.parameters()) > 0
        optimizer.step()
    return model


@refused("To log the norm, call clip_grad_norm_ on every rank")
def only_one_rank_measures_the_norm_by_clipping(t):
    model = net()
    optimizer = t.sgd(model)
    t.backward(model, 0)
    if t.rank == 0:
        nn.utils.clip_grad_norm_(model.parameters(), 1e9)
    optimizer.step()


@loop
def gradients_outlive_the_step(t):
    model = net()
    optimizer = t.sgd(model)
    for step in range(5):
        if step == 3:
            model.zero_grad(set_to_none=False)
        t.backward(model if step < 3 else model[0], step)
        optimizer.step()
    return model


@loop
def accumulation_beside_a_rank_that_has_run_out(t):
    model = net()
    optimizer = t.sgd(model)
    for step in range(1 if t.rank == 1 else 3):
        optimizer.zero_grad()
        for index in range(2):
            t.backward(model, 2 * step + index, absent=[1] if step else [])
        optimizer.step()
    if not t.is_plain:
        optimizer.join()
    t.steps(model, optimizer)
    return model


@loop
def one_rank_has_no_batch_in_the_first_epoch(t):
    model = net()
    optimizer = t.sgd(model)
    if t.rank == 0:
        t.backward(model, 0, absent=[1])
        optimizer.step()
    if not t.is_plain:
        optimizer.join()
    t.steps(model, optimizer)
    return model


@refused("fewer backward passes that reached a parameter")
def clipping_while_one_rank_has_no_pass(t):
    model = net()
    optimizer = t.sgd(model)
    t.backward(model, 0, absent=[1])
    nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    optimizer.step()


@refused("fewer backward passes that reached a parameter")
def one_rank_skips_a_step(t):
    model = net()
    optimizer = t.sgd(model)
    t.backward(model, 0)
    if t.rank == 0:
        optimizer.step()
    t.steps(model, optimizer)


@refused("only some ranks changed or cleared the gradient of '0.weight'")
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


@loop
def ranks_skip_different_passes_between_the_same_edits(t):
    model = net()
    optimizer = t.sgd(model)
    for edits in ([None, clamp], [None, clamp, clamp], [None, nn.Module.zero_grad, clamp]):
        skip_different_passes(t, model, optimizer, edits)
    return model


@refused("more often than others after it was averaged, as when they skip different backward")
def ranks_skip_different_passes_and_clip_after_each(t):
    model = net()
    skip_different_passes(t, model, t.sgd(model), [clamp, clamp])


@refused("more often than others after it was averaged, as when they skip different backward")
def one_rank_clears_what_the_other_clips(t):
    model = net()
    skip_different_passes(t, model, t.sgd(model), [nn.Module.zero_grad, clamp, None])


@refused("they have skipped different backward passes")
def clipping_between_skipped_passes_changes_only_a_part_of_the_sum(t):
    """The passes' gradients cancel out, so only a plain process has anything to clip."""
    model = nn.ParameterList([torch.zeros(1)])
    optimizer = t.sgd(model)
    for index, sign in enumerate((1, -1)):
        clamp(model)
        if t.rank != index:
            (sign * model[0].sum()).backward()
    optimizer.step()


@refused("rank 1 left the job")
def one_rank_runs_out_without_join(t):
    model = net()
    t.steps(model, t.sgd(model), range(3 - t.rank))


# Passes that give a parameter a second gradient, or that fail


@loop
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


@loop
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


@refused("was changed while it was being averaged")
def hook_changes_a_gradient_that_has_left(t):
    model = net()
    optimizer = t.sgd(model)
    t.steps(model, optimizer)

    def clamp(parameter):
        parameter.grad.clamp_(-1, 1)

    model[0].bias.register_post_accumulate_grad_hook(clamp)
    t.steps(model, optimizer)


# The first weights


@refused("parameter '3.weight' differs between the ranks")
def late_layer_differs(t):
    model = net()
    optimizer = t.sgd(model)
    t.steps(model, optimizer)
    torch.manual_seed(t.rank)
    model.append(nn.Linear(5, 5))
    optimizer.add_param_group({"params": model[3].parameters()})
    t.steps(model, optimizer, [3])


@refused("parameter '0.bias' differs between the ranks")
def frozen_layer_differs(t):
    model = net()
    model[0].requires_grad_(False).bias.add_(t.rank)
    t.steps(model, t.sgd(model, model[2].parameters()), [0])


@loop
def weights_are_broadcast_after_a_first_pass(t):
    torch.manual_seed(t.rank)
    model = net()
    optimizer = t.sgd(model)
    t.backward(model, 0)
    t.broadcast(model)
    t.steps(model, optimizer)
    return model


@loop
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


@loop
def strided_parameter(t):
    model = net()
    model.scale = nn.Parameter(torch.randn(5, 3)[:, 1])
    model.shift = nn.Parameter(torch.randn(1, 3)[:, 1])
    t.steps(lambda x: model(x) * model.scale + model.shift, t.sgd(model))
    return model


# Models and optimizers that change


@loop
def retrained_in_float64(t):
    model = net()
    t.steps(model, t.sgd(model))
    model.double()
    t.steps(lambda x: model(x.double()), t.sgd(model))
    return model


@loop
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


@loop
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


@loop
def layer_is_frozen_for_long_and_thawed(t):
    model = net()
    optimizer = t.sgd(model)
    for is_frozen, steps in [(False, 2), (True, 20), (False, 2)]:
        model[0].requires_grad_(not is_frozen)
        t.steps(model, optimizer, range(steps))
    return model


@loop
def later_optimizer_is_not_wrapped(t):
    model = net()
    t.steps(model, t.sgd(model))
    model.append(nn.Linear(5, 5))
    t.steps(model, Adam(model.parameters()))
    return model


@loop
def state_is_reset_between_steps(t):
    model = net()
    optimizer = t.sgd(model)
    t.steps(model, optimizer)
    optimizer.state.clear()
    t.steps(model, optimizer)
    return model


@loop
def hook_clips_before_each_step(t):
    model = net()
    optimizer = t.sgd(model)

    def clip(*_):
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)

    optimizer.register_step_pre_hook(clip)
    t.steps(model, optimizer)
    return model


@loop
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


@loop
def state_that_state_dict_has_no_tensor_for(t):
    torch.manual_seed(t.rank)
    model = net().append(Scaled())
    model.register_buffer("projection", torch.randn(5, 5), persistent=False)
    model.register_buffer("cache", torch.randn(3 + t.rank), persistent=False)
    t.broadcast(model)
    t.steps(lambda x: model(x @ model.projection) * model.cache.mean(), t.sgd(model))
    return model


@loop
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


@loop
def model_is_traced_after_a_step(t):
    model = net()
    t.steps(model, t.sgd(model))
    torch.jit.trace(model, batch(0, 0), check_trace=False)(batch(0, 0))
    return model


@loop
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


@loop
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


@loop
def optimizer_without_hooks_or_state(t):
    model = net()
    optimizer = t.wrap(Bare(model.parameters()), model)
    for each in model.parameters():
        each.grad = t.mean(lambda rank: noise(each.shape, rank))  # noqa: B023
    optimizer.step()
    return model


def run_loops(overlap):
    weights = {}
    for name, function in LOOPS.items():
        try:
            weights[name] = weights_of(function(Trainer(overlap)))
        except gradsync.Error as error:
            raise AssertionError(name) from error
    return weights


@pytest.fixture(scope="module")
def plain_weights():
    return run_loops(None)


@pytest.mark.parametrize(("mode", "overlap"), SETTINGS)
def test_loops_end_with_the_weights_of_a_plain_process(plain_weights, mode, overlap):
    first, second = values_of(run_loops, overlap, mode=mode)
    for name, expected in plain_weights.items():
        np.testing.assert_allclose(first[name], expected, atol=1e-5, err_msg=name)
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def run_refused(name, overlap):
    REFUSED[name][0](Trainer(overlap))


@pytest.mark.parametrize(("mode", "overlap"), [("allreduce", "backward"), ("ps", "full")])
@pytest.mark.parametrize("name", REFUSED)
def test_loop_is_refused_with_its_cause(name, mode, overlap):
    outcomes = run_job(run_refused, name, overlap, mode=mode)
    assert not outcomes[0].was_at_shutdown
    for outcome in outcomes:
        assert REFUSED[name][1] in outcome.error
