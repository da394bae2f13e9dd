"""What the package does with CUDA tensors beside PyTorch's NCCL, with stand-ins for the GPU.

tests/gpu shows that the library's side of these calls gives NCCL one order.
"""

import contextlib
import os
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

from gradsync import _arrays, _nccl
from gradsync._keys import Group, Spec
from gradsync._native import LaunchOrder
from gradsync.torch._gradients import GradientGroup

IMPLICIT = "NCCL_LAUNCH_ORDER_IMPLICIT"
ON_GPU = SimpleNamespace(gpu=0, export=lambda: None, stream=lambda: 7)


@pytest.fixture(autouse=True)
def stream(monkeypatch):
    stream = mock.Mock(cuda_stream=7)
    monkeypatch.setattr(_arrays, "current_stream", lambda _gpu: stream)
    with mock.patch.dict(os.environ):
        os.environ.pop(IMPLICIT, None)
        yield stream


@pytest.fixture
def nccl_group(monkeypatch):
    """A default group of two ranks that says it has NCCL."""
    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        assert not _nccl.has_process_group()
        monkeypatch.setattr(dist, "get_backend_config", lambda _group: "cpu:gloo,cuda:nccl")
        yield
    finally:
        dist.destroy_process_group()


def job_with(*, nccl=True, launched=False):
    native = mock.Mock(uses_nccl_allreduce=nccl)
    native.push_pull.return_value.done = lambda: False
    return SimpleNamespace(
        native=native,
        lent={},
        key_names=set(),
        launched=launched,
        is_forked=False,
        waiting=contextlib.nullcontext,
    )


def submit(job, *, in_order=True):
    """Returns the operation, its launch order, and its ticket."""
    keys = Group(job, [Spec("w", (4,), "float32")], gpu=0)
    pending = keys.push_pull(0, ON_GPU, mean=True, in_order=in_order)
    return pending, job.native.push_pull.call_args.args[3], job.native.push_pull.return_value


@pytest.mark.parametrize("launched", [False, True])
def test_only_the_stream_waits_and_the_gradient_may_be_freed(launched):
    job = job_with(launched=launched)
    pending, order, ticket = submit(job)
    pending.keep_ahead_of_process_group()
    assert (order, ticket.mock_calls) == (LaunchOrder.as_submitted, [])
    pending.wait_on_stream()
    assert (ticket.mock_calls, job.lent) == ([mock.call.wait_on_stream(7)], {})
    assert submit(job, in_order=False)[1] == LaunchOrder.by_urgency


@pytest.mark.usefixtures("nccl_group")
@pytest.mark.parametrize(
    ("backend", "has_started"),
    [
        (SimpleNamespace(_is_initialized=lambda: False), False),
        (SimpleNamespace(_is_initialized=lambda: True), True),
        (SimpleNamespace(), True),  # As in PyTorch 2.5.
    ],
)
def test_nccl_has_started_unless_pytorch_denies_it(monkeypatch, backend, has_started):
    monkeypatch.setattr(dist.ProcessGroup, "_get_backend", lambda *_: backend)
    assert _nccl.has_started() == has_started


@pytest.mark.usefixtures("nccl_group")
@pytest.mark.parametrize(
    ("nccl", "version", "variable", "calls"),
    [
        (True, 22602, "1", mock.call.queued().wait().call_list()),
        (True, 22602, "0", [mock.call.wait_on_stream(7)]),
        (True, 22501, "1", [mock.call.wait_on_stream(7)]),
        (False, 22501, "0", []),
    ],
)
def test_a_collective_goes_ahead_of_pytorchs_next(monkeypatch, nccl, version, variable, calls):
    monkeypatch.setattr(_nccl, "_shared_version", lambda: version)
    os.environ[IMPLICIT] = variable
    pending, order, ticket = submit(job_with(nccl=nccl), in_order=False)
    pending.keep_ahead_of_process_group()
    assert (order, ticket.mock_calls) == (LaunchOrder.beside_own_nccl, calls)


def test_implicit_order_is_asked_for_only_where_nccl_will_heed_it(monkeypatch, request):
    _nccl.ask_for_implicit_order()
    assert IMPLICIT not in os.environ, "this PyTorch has no NCCL"
    monkeypatch.setattr(_nccl, "_shared_version", lambda: 22602)
    _nccl.ask_for_implicit_order()
    assert _nccl.has_implicit_order()
    del os.environ[IMPLICIT]
    request.getfixturevalue("nccl_group")
    _nccl.ask_for_implicit_order()
    assert not _nccl.has_implicit_order()


@pytest.mark.usefixtures("nccl_group")
@pytest.mark.parametrize("overlap", ["backward", "full"])
def test_gradients_wait_for_the_end_of_backward_beside_an_nccl_group(overlap):
    def chosen(job, device):
        group = GradientGroup(job, overlap, "none", 0)
        group.device = torch.device(device)
        group.choose_overlap()
        return group.overlap

    assert chosen(job_with(), "cpu") == chosen(job_with(nccl=False), "cuda:0") == overlap
    with pytest.warns(UserWarning, match="so overlap is 'none'"):
        assert chosen(job_with(), "cuda:0") == "none"
