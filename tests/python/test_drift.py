"""Weights that drift apart, and the hook's process groups."""

import gc
import os
import re
import subprocess
import time
import warnings

import numpy as np
import pytest
import torch
import torch.distributed as dist
from forked_jobs import run_job, values_of
from jobs import free_port, python
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from trainer import Trainer, batch, error_of, net, weights_of

import gradsync
import gradsync.torch
from gradsync.torch._digest import digest

WAYS = ["backward", "full", "ddp"]


def join_process_group(folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    place = {"rank": gradsync.rank(), "world_size": gradsync.size()}
    dist.init_process_group("gloo", f"file://{folder}/store", **place)


def start(way, folder, model):
    """Returns the trainer, what to call for a forward pass, and the optimizer."""
    t = Trainer(way)
    if way != "ddp":
        return t, model, t.sgd(model)
    join_process_group(folder)
    wrapper = DistributedDataParallel(model, init_sync=False)
    wrapper.register_comm_hook(None, gradsync.torch.ddp_hook)
    return t, wrapper, torch.optim.SGD(model.parameters(), 0.1)


def same_net():
    torch.manual_seed(0)
    model = net()
    model.table = nn.Parameter(torch.randn(3000, 100), requires_grad=False)
    return model


def flip_last_bit(parameter):
    if gradsync.rank() == 1:
        parameter.data.view(torch.int32)[-1, -1] ^= 1


def drift(way, folder, when):
    model = same_net()
    t, forward, optimizer = start(way, folder, model)
    t.steps(forward, optimizer, range(0 if when == "start" else 3))
    flip_last_bit(model.table)
    t.steps(forward, optimizer, range(2 if when == "start" else 0))
    deadline = time.monotonic() + 100
    while when == "middle":
        assert time.monotonic() < deadline
        t.steps(forward, optimizer)
    # The model dies here, long before the job ends.


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("when", "words"),
    [("start", "from the start"), ("middle", "during training"), ("end", "at the end")],
)
def test_one_bit_of_drift_is_an_error_that_names_the_parameter(way, when, words, tmp_path):
    for outcome in run_job(drift, way, tmp_path, when):
        assert f"parameter 'table' differs between the ranks {words}" in outcome.error
        assert outcome.was_at_shutdown == (when == "end")


def differ_for_a_while(way, folder, through_data):
    """Each rank runs its passes on noisy weights, and at the end rank 0 loads other weights."""
    model = same_net()
    t, forward, optimizer = start(way, folder, model)
    for step in range(50):
        optimizer.zero_grad()
        saved = model[0].weight.detach().clone()
        model[0].weight.data += 0.01 * t.rank
        t.backward(forward, step)
        model[0].weight.data.copy_(saved)
        optimizer.step()
    if t.rank == 0 and through_data:
        for each, other in zip(model.parameters(), same_net().parameters(), strict=True):
            each.data.copy_(other)
    elif t.rank == 0:
        model.load_state_dict(same_net().state_dict())


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("through_data", [False, True])
def test_noise_between_steps_and_loading_at_the_end_are_no_drift(way, through_data, tmp_path):
    values_of(differ_for_a_while, way, tmp_path, through_data)


def leave_early(way, folder, call):
    model = same_net()
    t, forward, optimizer = start(way, folder, model)
    t.steps(forward, optimizer)
    gradsync.sum(np.ones(1))
    if t.rank == 0 and call == "barrier":
        gradsync.barrier()
    elif t.rank == 0:
        gradsync.sum(np.ones(1 if call == "known sum" else 2))


@pytest.mark.parametrize(
    ("way", "call"),
    [("backward", "known sum"), ("full", "new sum"), ("ddp", "barrier"), ("ddp", "known sum")],
)
def test_rank_that_leaves_while_another_waits_in_a_collective_is_named(way, call, tmp_path):
    """The timeout's message would be that the workers wait for each other."""
    for outcome in run_job(leave_early, way, tmp_path, call):
        assert re.search(r"(rank 1|worker 1 on \S+ \(pid \d+\)) left the job", outcome.error)


def take_local_steps():
    t, model = Trainer("backward"), net()
    optimizer, local = (torch.optim.SGD(model.parameters(), 0.1) for _ in range(2))
    t.wrap(optimizer, model)
    with optimizer.no_sync():
        t.steps(model, local)
        t.steps(model, optimizer)
    apart = weights_of(model)
    for each in model.parameters():
        gradsync.average_(each)
    t.steps(model, optimizer)
    return apart


def test_weights_may_differ_within_no_sync():
    first, second = values_of(take_local_steps)
    assert not np.allclose(first, second)


def recover():
    t, model = Trainer("backward"), net()
    optimizer = t.sgd(model)
    flip_last_bit(model[2].weight)
    for _ in range(2):
        with pytest.raises(gradsync.Error, match=r"parameter '2\.weight' differs"):
            t.steps(model, optimizer, [0])
    t.broadcast(model)
    t.steps(model, optimizer)
    return weights_of(model)


def test_no_step_is_taken_until_the_weights_are_the_same_again():
    t, model = Trainer(), net()
    t.steps(model, t.sgd(model))
    for weights in values_of(recover):
        np.testing.assert_allclose(weights, weights_of(model), atol=1e-6)


def test_drift_at_the_exit_fails_the_process_and_loses_no_output(tmp_path):
    code = f"""
        import torch, gradsync.torch
        gradsync.init(coordinator="127.0.0.1:{free_port()}")
        log = open(str(gradsync.rank()), "w")
        log.write("never closed")
        torch.manual_seed(0)
        model = torch.nn.Linear(2, 1)
        optimizer = gradsync.torch.DistributedOptimizer(torch.optim.SGD(model.parameters()), model)
        model(torch.ones(2)).backward()
        optimizer.step()
        with torch.no_grad():
            model.bias += gradsync.rank()"""
    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "text": True}
    ranks = [
        subprocess.Popen(python(code), env=os.environ | {"RANK": r, "WORLD_SIZE": "2"}, **options)
        for r in "01"
    ]
    for number, rank in enumerate(ranks):
        assert "parameter 'bias' differs between the ranks" in rank.communicate(timeout=200)[1]
        assert (tmp_path / str(number)).read_text() == "never closed"
    assert 1 in [rank.returncode for rank in ranks]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("rows", [1, 251, 1004, 5000])
def test_digest_follows_the_values_and_not_their_layout(dtype, rows):
    values = torch.randn(rows, 6, generator=torch.Generator().manual_seed(0)).to(dtype)
    shifted = torch.cat([values[0, :1], values.flatten()])[1:].view_as(values)
    for same in (values.t().contiguous().t(), shifted, nn.Parameter(values)):
        assert digest([same]) == digest([values])
    first, last = values.clone(), values.clone()
    first[0, 0] += 1
    last[-1, -1] += 1
    others = [values, -values, values.flip(1), first, last]
    assert len({digest([each]) for each in others}) == len(others)


def drift_in_a_subgroup(folder, when):
    """Ranks 0 and 1 train together, and rank 2 has a model of its own."""
    join_process_group(folder)
    rank, model = gradsync.rank(), same_net()
    group = [dist.new_group([0, 1]), dist.new_group([2])][rank // 2]
    wrapper = DistributedDataParallel(model, process_group=group)
    wrapper.register_comm_hook(None, gradsync.torch.ddp_hook)
    t, optimizer = Trainer("ddp"), torch.optim.SGD(model.parameters(), 0.1)
    t.steps(wrapper, optimizer, range(0 if when == "start" else 3))
    flip_last_bit(model.table)
    deadline = time.monotonic() + 100
    try:
        while rank < 2 and time.monotonic() < deadline:
            t.steps(wrapper, optimizer)
    except RuntimeError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(("when", "words"), [("start", "from the start"), ("middle", "during")])
def test_drift_within_a_subgroup_is_an_error_on_its_ranks(when, words, tmp_path):
    *together, alone = values_of(drift_in_a_subgroup, tmp_path, when, ranks=3)
    assert all(f"parameter 'table' differs between the ranks {words}" in it for it in together)
    assert alone == ""


def train_in_groups(folder):
    """Trains one model in a group of two ranks or of one, then in all three, and then hidden."""
    join_process_group(folder)
    rank = gradsync.rank()
    own = [dist.new_group([0, 1]), dist.new_group([2])][rank // 2]

    def train(hooked, groups, state=None, hides=False):
        torch.manual_seed(0)
        model = net()
        for group in groups:
            wrapper = DistributedDataParallel(model, process_group=group)
            if hooked:
                wrapper.register_comm_hook(state, gradsync.torch.ddp_hook)
            if hides:
                gc.freeze()
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            for step in range(3):
                optimizer.zero_grad()
                error_of(wrapper(batch(step, rank))).backward()
                optimizer.step()
        return weights_of(model)

    with warnings.catch_warnings(record=True, action="always") as warned:
        for groups in ([own], [own, dist.new_group([0, 1, 2])]):
            np.testing.assert_allclose(train(True, groups), train(False, groups), atol=1e-6)
    assert "of the job's 3 ranks, so its gradients travel" in str(warned[0].message)
    np.testing.assert_allclose(train(True, [own], own, True), train(False, [own]), atol=1e-6)
    with pytest.raises(RuntimeError, match="cannot tell which process group"):
        train(True, [own], hides=True)


def test_hook_averages_over_the_process_group_of_its_model(tmp_path):
    values_of(train_in_groups, tmp_path, ranks=3)
