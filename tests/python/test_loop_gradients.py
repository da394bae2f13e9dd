"""Loops whose optimizers overlap, or whose gradients no backward pass has averaged."""

import torch
from loop_suite import LoopSuite
from torch import nn
from torch.optim import SGD
from trainer import batch, error_of, net, noise

suite = LoopSuite()


# Optimizers that overlap


@suite.loop
def parts_then_whole(t):
    first, rest = nn.Linear(5, 256), nn.Sequential(nn.Linear(256, 256), nn.Linear(256, 256))
    model = nn.Sequential(first, rest)
    optimizers = [t.wrap(SGD(part.parameters(), 0.01), part) for part in (first, rest, model)]
    t.steps(model, optimizers[-1], range(30))
    return model


@suite.loop
def part_and_whole_both_step(t):
    model = net()
    whole, part = t.sgd(model), t.sgd(model[0])
    for step in range(3):
        t.steps(model, whole, [step])
        part.step()
    return model


@suite.loop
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


@suite.loop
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


@suite.loop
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


@suite.loop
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


@suite.loop
def gradient_added_to_after_backward(t):
    model = net()
    optimizer = t.sgd(model)
    for step in range(3):
        optimizer.zero_grad()
        t.backward(model, step)
        model[0].bias.grad += t.mean(lambda rank: torch.eye(7)[rank])
        optimizer.step()
    return model


@suite.loop
def old_gradient_refilled_through_data(t):
    model = net()
    optimizer = t.sgd(model)
    t.steps(model, optimizer, [0])
    for _ in range(2):
        for each in model.parameters():
            each.grad.data.fill_(t.mean(lambda rank: 1.0 - 3 * rank))
        optimizer.step()
    return model


@suite.loop
def one_tensor_as_two_gradients(t):
    model = nn.ParameterList(torch.zeros(100_000) for _ in range(2)).requires_grad_(False)
    optimizer = t.sgd(model)
    for step in range(3):
        model[0].grad = model[1].grad = t.mean(lambda rank: noise(100_000, step, rank))  # noqa: B023
        optimizer.step()
    return model


@suite.loop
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


@suite.loop
def backward_reaches_no_parameter_on_one_rank(t):
    model = net()
    optimizers = [t.sgd(model, model[index].parameters()) for index in (0, 2)]
    for step in range(6):
        model.zero_grad()
        loss = t.loss(model, step, absent=[1] if step % 2 else [])
        (torch.zeros((), requires_grad=True) if loss is None else loss).backward()
        optimizers[step % 2].step()
    return model


@suite.loop
def one_rank_has_fewer_passes(t):
    model = net()
    optimizer = t.sgd(model)
    for step in range(3):
        optimizer.zero_grad()
        for index in range(3):
            t.backward(model, 3 * step + index, absent=[0] if index == step else [])
        optimizer.step()
    return model


@suite.loop
def first_pass_is_thrown_away_and_one_rank_skips_a_layer(t):
    model = net()
    optimizer = t.sgd(model)
    t.backward(model, 0)
    optimizer.zero_grad()
    t.mean(lambda rank: error_of(model[: 1 + 2 * rank](batch(1, rank)))).backward()
    optimizer.step()
    return model


@suite.loop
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


@suite.loop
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


@suite.refused("To log the norm, call clip_grad_norm_ on every rank")
def only_one_rank_measures_the_norm_by_clipping(t):
    model = net()
    optimizer = t.sgd(model)
    t.backward(model, 0)
    if t.rank == 0:
        nn.utils.clip_grad_norm_(model.parameters(), 1e9)
    optimizer.step()


@suite.loop
def gradients_outlive_the_step(t):
    model = net()
    optimizer = t.sgd(model)
    for step in range(5):
        if step == 3:
            model.zero_grad(set_to_none=False)
        t.backward(model if step < 3 else model[0], step)
        optimizer.step()
    return model


@suite.loop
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


@suite.loop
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


test_loops_end_with_the_weights_of_a_plain_process = suite.test_of_weights()
test_loop_is_refused_with_its_cause = suite.test_of_refusals()
