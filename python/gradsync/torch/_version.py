"""Refuses, as it is imported, a PyTorch that lacks what the package's other modules use."""

import re

import torch

# 2.5 brought torch.serialization.safe_globals, with which a broadcast unpickles safely.
_OLDEST = (2, 5)

# A build from source, such as 2.5.0a0+e000cf0, counts as its release.
if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _OLDEST:
    raise ImportError(
        f"gradsync.torch needs PyTorch {_OLDEST[0]}.{_OLDEST[1]} or later, but this is "
        f"{torch.__version__}: upgrade PyTorch, or average the gradients with gradsync.average_"
    )
