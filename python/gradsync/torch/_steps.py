"""Tells the gradsync command of the training's steps."""

import contextlib
from collections.abc import Mapping
from typing import Protocol

import torch
from torch import Tensor

from gradsync._job import current
from gradsync.torch._profiler import Profiler


class Model(Protocol):
    """What averages one model's gradients."""

    def named_parameters(self) -> Mapping[str, Tensor]: ...


class Steps:
    """Unless the script marks them, a step is a round of means of the first model."""

    def __init__(self) -> None:
        self._job = current()
        self._first: int | None = None
        self._settings = ("", "")
        self._models: list[Model] | None = [] if self._job.launched else None  # Until a step ends.
        self._profiler: Profiler | None = None
        self._job.on_step_end = self._on_step_end

    def describe_model(self, model: Model, overlap: str, compression: str) -> None:
        """Says, at first and whenever it changes, how a model's gradients travel."""
        if self._models is not None and model not in self._models:
            self._models.append(model)
        if self._first is None:
            self._first = id(model)
        if self._first == id(model) and self._settings != (overlap, compression):
            self._settings = (overlap, compression)
            framework = f"PyTorch {torch.__version__}"
            self._job.describe(overlap=overlap, compression=compression, framework=framework)

    def updating(self) -> contextlib.AbstractContextManager[None]:
        """Goes around an update that is not within the optimizer's own `step`."""
        return self._profiler.updating() if self._profiler else contextlib.nullcontext()

    def end_round(self, model: Model) -> None:
        if id(model) == self._first:
            self._job.end_step(by_script=False)

    def _on_step_end(self) -> None:
        if self._profiler:
            self._profiler.end_step()
        models, self._models = self._models, None
        if not models:
            return
        parameters = {
            f"{number}/{name}" if len(models) > 1 else name: parameter
            for number, model in enumerate(models)
            for name, parameter in model.named_parameters().items()
        }
        self._job.describe(parameters=sum(each.numel() for each in parameters.values()))
        if self._job.native.task == "TASK_PROFILE" and parameters:
            self._profiler = Profiler(self._job, parameters)
