"""One rank of the check's training. It runs cases in turn, each as a job of its own.

A case's script is not edited. Its variant replaces the calls that it makes to `gradsync.torch`.
"""

import argparse
import contextlib
import copy
import dataclasses
import faulthandler
import functools
import gc
import io
import json
import os
import re
import runpy
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn
from torch._C._distributed_c10d import PrefixStore
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.rendezvous import rendezvous
from torch.optim import Optimizer

import gradsync
import gradsync.torch
from gpu_check.cases import DDP, HOOK, Case, Trained
from gpu_check.loops import LOOPS
from gpu_check.machine import ARCHIVE
from gradsync import _nccl

_STEPS, _REHEARSED_STEPS = 20, 3


def _wrap_in_ddp(optimizer: Optimizer, model: nn.Module, *, hooked: bool, **_: object) -> Optimizer:
    """The script goes on calling `model`, so DDP wraps a twin that has the same layers."""
    wrapper = nn.parallel.DistributedDataParallel(copy.copy(model))
    if hooked:
        wrapper.register_comm_hook(None, gradsync.torch.ddp_hook)
    model.forward = wrapper.__call__
    return optimizer


def _do_nothing(*_: object, **__: object) -> None:
    pass


def _replacements(variant: str) -> dict[str, Any]:
    if variant not in (DDP, HOOK):
        real: Callable[..., Optimizer] = gradsync.torch.DistributedOptimizer
        return {"DistributedOptimizer": lambda *it, **kw: real(*it, **kw | {"overlap": variant})}
    return {
        "DistributedOptimizer": functools.partial(_wrap_in_ddp, hooked=variant == HOOK),
        "broadcast_parameters": _do_nothing,
        "ddp_hook": gradsync.torch.ddp_hook if variant == HOOK else allreduce_hook,
    }


def _run_example(name: str, steps: int) -> Trained:
    """The example gets this process's group, and its loop ends after `steps`."""
    printed = io.StringIO()
    with (
        contextlib.redirect_stdout(printed),
        mock.patch.multiple(
            dist, init_process_group=_do_nothing, destroy_process_group=_do_nothing
        ),
    ):
        shortened = {"range": lambda stop: range(min(stop, steps))}
        variables = runpy.run_path(str(ARCHIVE / "examples" / name), shortened, "__main__")
    losses = re.findall(r"^step \d+ loss (\S+)$", printed.getvalue(), re.MULTILINE)
    return Trained(list(map(float, losses)), next(variables["model"].parameters()).device.type)


def _train(case: Case, device: torch.device, arguments: argparse.Namespace) -> Trained:
    steps = _REHEARSED_STEPS if arguments.small else _STEPS
    if case.variant != DDP:
        gradsync.init(algorithm=arguments.algorithm, timeout=arguments.seconds / 2)
    torch.manual_seed(dist.get_rank())
    with mock.patch.multiple(gradsync.torch, **_replacements(case.variant)):
        if case.script in LOOPS:
            trained = LOOPS[case.script](device, steps, arguments.small)
        else:
            trained = _run_example(case.script, steps)
    gradsync.shutdown()
    gc.collect()
    dist.barrier()
    order = ", NCCL orders its launches" if _nccl.has_implicit_order() else ""
    return dataclasses.replace(trained, framework=f"PyTorch {torch.__version__}{order}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", required=True, help="torch.distributed's")
    parser.add_argument("--algorithm", required=True, help="gradsync's")
    parser.add_argument("--device", required=True)
    parser.add_argument("--seconds", type=float, required=True, help="the most for one case")
    parser.add_argument("--results", type=Path, required=True, help="gets a line for each case")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("cases", nargs="+", type=lambda text: Case(*text.split(":")))
    arguments = parser.parse_args()

    faulthandler.enable()
    device = torch.device(arguments.device)
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    torch.backends.cudnn.deterministic = True
    store, rank, size = next(rendezvous("env://"))
    for case in arguments.cases:
        print(f"--- rank {rank}: {case}")
        # A hang shows where each thread is.
        faulthandler.dump_traceback_later(arguments.seconds, exit=True)
        # A script has a group on NCCL only if it needs one, since that limits the overlap.
        needs_group = case.variant in (DDP, HOOK) or case.script == "own_collectives"
        backend = arguments.backend if needs_group else "gloo"
        own_store = PrefixStore(str(case), store)
        dist.init_process_group(backend, store=own_store, rank=rank, world_size=size)
        trained = _train(case, device, arguments)
        dist.destroy_process_group()
        if rank == 0:
            print(trained)
            with arguments.results.open("a") as results:
                print(json.dumps(dataclasses.asdict(trained)), file=results)


if __name__ == "__main__":
    try:
        main()
    except Exception:
        traceback.print_exc()
        # Exit handlers would wait for the other ranks.
        os._exit(1)
