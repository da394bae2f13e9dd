"""What the check and its ranks tell each other about a training run."""

from dataclasses import dataclass

# The reference, then DDP with gradsync's hook, then DistributedOptimizer with each overlap.
DDP, HOOK = "DDP", "hook"
VARIANTS = (DDP, HOOK, "none", "backward", "full")


@dataclass(frozen=True)
class Case:
    script: str  # A file of examples/, or a function of `loops`.
    variant: str

    def __str__(self) -> str:
        return f"{self.script}:{self.variant}"


@dataclass(frozen=True)
class Trained:
    losses: list[float]
    device: str  # The type of the one that held the model.
    framework: str = ""
    step_seconds: float | None = None
    ran_ahead: bool | None = None  # Whether backward() returned while the GPU still computed.
