"""Data-parallel training of PyTorch models: Horovod's optimizer, and a hook for DDP."""

from gradsync._nccl import ask_for_implicit_order
from gradsync.torch import _version  # noqa: F401
from gradsync.torch._broadcast import broadcast_optimizer_state, broadcast_parameters
from gradsync.torch._ddp import ddp_hook
from gradsync.torch._loader_workers import shield_loader_workers
from gradsync.torch._optimizer import DistributedOptimizer

ask_for_implicit_order()
shield_loader_workers()

__all__ = ["DistributedOptimizer", "broadcast_optimizer_state", "broadcast_parameters", "ddp_hook"]
