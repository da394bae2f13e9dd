"""Which parameters are averaged: those that the registered models and optimizers have now."""

import weakref
from collections.abc import Callable, Iterable, Iterator

from torch import Tensor, nn
from torch.optim import Optimizer

from gradsync._job import Job
from gradsync.torch._gradients import GradientGroup, ParameterEntry, check_parameters


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class Registration:
    """A model and an optimizer that were given to DistributedOptimizer. It keeps neither alive."""

    def __init__(self, number: int, model: nn.Module, optimizer: Optimizer) -> None:
        self.number = number
        self.model = weakref.ref(model)
        self.optimizer = weakref.ref(optimizer)
        self.ids: list[int] = []  # What `current_ids` gave when the registry last looked.

    def current_ids(self) -> list[int]:
        """The ids of its parameters. This runs at every step, so it makes no names."""
        model, optimizer = self.model(), self.optimizer()
        ids = [] if optimizer is None else list(map(id, parameters_of(optimizer)))
        modules: list[nn.Module | None] = [model]
        seen = set()
        for module in modules:
            if module is not None and id(module) not in seen:
                seen.add(id(module))
                ids += map(id, module._parameters.values())
                modules += module._modules.values()
        return ids

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """In the model's order, which is about that in which a forward pass needs them."""
        named: dict[int, tuple[str, Tensor]] = {}
        for name, parameter in self._parameters_with_repeats():
            if parameter.is_leaf:
                named.setdefault(id(parameter), (name, parameter))
        return list(named.values())

    def _parameters_with_repeats(self) -> Iterator[tuple[str, Tensor]]:
        if (model := self.model()) is not None:
            yield from model.named_parameters()
        if (optimizer := self.optimizer()) is not None:
            for number, group in enumerate(optimizer.param_groups):
                for index, parameter in enumerate(group["params"]):
                    yield f"param_groups[{number}][{index}]", parameter


class Registry:
    """Gives each parameter exactly one entry, however models and optimizers overlap.

    Ranks collect garbage at different times. So a released entry stays listed until all ranks
    have released it, and nothing that they must agree on depends on what is still alive.
    """

    def __init__(self, job: Job, on_new_entry: Callable[[ParameterEntry], None]) -> None:
        self._job = job
        self._on_new_entry = on_new_entry
        self.entries: list[ParameterEntry] = []
        self._live: dict[int, ParameterEntry] = {}  # By their parameters' ids.
        self.registrations: dict[
            Registration, GradientGroup
        ] = {}  # With the group that each adds to.
        self.registered = 0  # How many there have ever been.

    def entries_of(self, ids: Iterable[int]) -> list[ParameterEntry]:
        return [self._live[each] for each in ids if each in self._live]

    def named_parameters(self) -> dict[str, Tensor]:
        models: dict[GradientGroup, dict[str, Tensor]] = {}
        for entry in self.entries:
            if entry.parameter is not None and entry.needs_key:
                models.setdefault(entry.group, {})[entry.name] = entry.parameter
        return {
            f"{number}/{name}" if len(models) > 1 else name: parameter
            for number, model in enumerate(models.values())
            for name, parameter in model.items()
        }

    def register(
        self, model: nn.Module, optimizer: Optimizer, overlap: str, compression: str
    ) -> Registration:
        """Parameters that were registered before move to the new registration's group."""
        registration = Registration(self.registered, model, optimizer)
        named = registration.named_parameters()
        check_parameters([(name, each) for name, each in named if each.requires_grad])
        earlier = self.entries_of(id(parameter) for _, parameter in named)
        age = min([registration.number, *(entry.group.age for entry in earlier)])
        for entry in earlier:
            self._release(entry, keeps_digest=False)
        self.registered += 1
        self.registrations[registration] = GradientGroup(self._job, overlap, compression, age)
        self.refresh()
        return registration

    def refresh(self) -> None:
        """Follows what the script has added to the models and optimizers, or taken from them."""
        has_changed = False
        for registration, group in reversed(self.registrations.items()):
            if (ids := registration.current_ids()) != registration.ids:
                for name, parameter in registration.named_parameters():
                    if id(parameter) not in self._live:
                        entry = self._live[id(parameter)] = ParameterEntry(name, parameter, group)
                        self.entries.append(entry)
                        self._on_new_entry(entry)
                registration.ids, has_changed = ids, True
        if has_changed:
            self.release_unused()

    def release_unused(self) -> None:
        used: set[int] = set()
        models: set[int] = set()
        for registration in reversed(list(self.registrations)):
            model = registration.model()
            if registration.optimizer() is None and (model is None or id(model) in models):
                del self.registrations[registration]
            models.add(id(model))
            used.update(ids := registration.current_ids())
            if ids != registration.ids:
                registration.ids = []  # So that `refresh` looks again, whatever is put back.
        for entry in self.entries_of(self._live.keys() - used):
            self._release(entry, keeps_digest=self._job.size > 1)

    def _release(self, entry: ParameterEntry, *, keeps_digest: bool) -> None:
        key = id(entry.parameter)
        entry.release(keeps_digest=keeps_digest)
        del self._live[key]
