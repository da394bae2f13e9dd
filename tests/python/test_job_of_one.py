"""What needs no second rank: above all, what is refused."""

import os
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from jobs import GRADSYNC, run
from torch import nn

import gradsync
from gradsync.torch import DistributedOptimizer, broadcast_parameters


@pytest.fixture(autouse=True, scope="module")
def job():
    with pytest.raises(gradsync.Error, match=r"call gradsync.init\(\)"):
        gradsync.rank()
    with pytest.raises(ValueError, match="mode is 'PS', but must be one of ps, allreduce"):
        gradsync.init(mode="PS")
    gradsync.init()
    yield
    gradsync.shutdown()


def sgd(model, **options):
    return DistributedOptimizer(torch.optim.SGD(model.parameters(), 1), model, **options)


def test_without_a_launcher_it_is_a_job_of_one():
    assert (gradsync.rank(), gradsync.size(), gradsync.local_rank()) == (0, 1, 0)
    assert gradsync.average(np.arange(3.0)).tolist() == [0, 1, 2]


def test_package_and_command_have_one_version():
    assert run(GRADSYNC, "--version").stdout == f"gradsync {gradsync.__version__}\n"


def test_extension_links_no_libtorch():
    libraries = run("ldd", gradsync._native.__file__).stdout
    assert "libgrpc" in libraries
    assert "libtorch" not in libraries
    assert "libc10" not in libraries


def test_missing_library_is_named(tmp_path):
    package = shutil.copytree(Path(gradsync.__file__).parent, tmp_path / "gradsync")
    (extension,) = package.glob("*.so")
    extension.write_bytes(extension.read_bytes().replace(b"libgrpc++", b"libgone++"))
    done = run(sys.executable, "-c", "import gradsync", cwd=tmp_path, status=1)
    assert "gradsync cannot load its extension: libgone++" in done.stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gradsync.sum([1, 2]), "not list"),
        (lambda: gradsync.sum_(1.0), "an array or a tensor, not float"),
        (lambda: gradsync.sum(np.ones(2, np.uint8)), "cannot add uint8"),
        (lambda: gradsync.sum(torch.ones(2, dtype=torch.cfloat)), "cannot add torch.complex64"),
        (lambda: gradsync.broadcast(np.array([None])), "cannot add object"),
        (lambda: gradsync.sum_(np.broadcast_to(1.0, 3)), "read-only"),
        (lambda: gradsync.sum(torch.eye(2).to_sparse()), "sparse"),
        (lambda: gradsync.sum(torch.ones(2, device="meta")), "on meta"),
        (lambda: gradsync.broadcast(1, root_rank=1), "root_rank is 1"),
        (lambda: broadcast_parameters(nn.Linear(2, 2).parameters()), "named_parameters"),
        (lambda: sgd(nn.Sequential(nn.Embedding(2, 2, sparse=True))), "'0' has sparse gradients"),
        (lambda: sgd(nn.Linear(2, 2, dtype=torch.cfloat)), "'weight' is torch.complex64"),
        (lambda: sgd(nn.LazyLinear(2)), "'weight' is a UninitializedParameter"),
        (lambda: sgd(nn.Linear(2, 2), overlap="all"), "overlap is 'all'"),
        (lambda: sgd(nn.Linear(2, 2), compression="fp8"), "compression is 'fp8'"),
        (lambda: DistributedOptimizer(sgd(net := nn.Linear(2, 2)), net), "already"),
        (lambda: DistributedOptimizer(torch.optim.LBFGS([torch.ones(1)]), nn.ReLU()), "LBFGS"),
    ],
)
def test_refusal_names_its_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_sparse_gradient_from_a_function_is_refused():
    table = nn.Embedding(4, 2)
    sgd(table)
    with pytest.raises(gradsync.Error, match=r"'weight' has a sparse gradient"):
        nn.functional.embedding(torch.tensor([1]), table.weight, sparse=True).sum().backward()


def test_gradient_is_copied_only_if_it_shares_memory():
    model = nn.Sequential(nn.Conv1d(2, 2, 1), nn.Linear(3, 3))
    model.shifts = nn.ParameterList(torch.ones(6) for _ in range(2))
    produced = {}
    for name, each in model.named_parameters():
        each.register_hook(lambda grad, name=name: produced.update({name: grad.data_ptr()}))
    sgd(model)
    output = model[1](model[0](torch.ones(2, 3))) + sum(each.view(2, 3) for each in model.shifts)
    output.square().sum().backward()
    copied = [name for name, p in model.named_parameters() if p.grad.data_ptr() != produced[name]]
    assert copied == ["shifts.0", "shifts.1"]


def test_full_overlap_updates_at_the_next_use():
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    memory = model.weight.detach()
    optimizer = sgd(model, overlap="full")
    model(torch.ones(1)).backward()
    optimizer.step()
    assert memory.item() == 0
    assert model(torch.ones(1)).item() == memory.item() == -1
    assert type(model.weight) is nn.Parameter


def test_full_overlap_refuses_a_use_that_it_could_not_see():
    model = nn.Linear(1, 1)
    optimizer = sgd(model, overlap="full")
    model(torch.ones(1)).backward()
    optimizer.step()
    with torch._C.DisableTorchFunction():
        loss = model(torch.ones(1))
    with pytest.raises(gradsync.Error, match="before its update; use overlap='backward'"):
        loss.backward()


def test_unknown_optimizer_is_not_split_up():
    class Custom(torch.optim.SGD):
        pass

    model = nn.Linear(1, 1)
    bias = model.bias.detach()
    expected = bias - 0.5
    with pytest.warns(UserWarning, match="Custom is not of torch.optim"):
        optimizer = DistributedOptimizer(Custom(model.parameters(), 0.5), model, overlap="full")
    model(torch.ones(1)).backward()
    optimizer.step()
    assert bias == expected


def test_forked_child_knows_its_rank_but_cannot_communicate():
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if child == 0:
        try:
            gradsync.barrier()
        except gradsync.Error as error:
            os._exit(7 + gradsync.rank() if "forked" in str(error) else 1)
        os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
