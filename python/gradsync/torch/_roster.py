"""Which parameters are averaged: those that the enrolled models and optimizers have now."""

import weakref
from collections.abc import Callable, Iterable, Iterator

from torch import Tensor, nn
from torch.optim import Optimizer

from gradsync._job import Job
from gradsync.torch._gradients import GradientGroup, Slot, check_parameters


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class Enrolment:
    """A model and an optimizer that were given to DistributedOptimizer. It keeps neither alive."""

    def __init__(self, number: int, model: nn.Module, optimizer: Optimizer) -> None:
        self.number = number
        self.model = weakref.ref(model)
        self.optimizer = weakref.ref(optimizer)
        self.ids: list[int] = []  # What `current_ids` gave when the roster last looked.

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
        for name, parameter in self._every_mention():
            if parameter.is_leaf:
                named.setdefault(id(parameter), (name, parameter))
        return list(named.values())

    def _every_mention(self) -> Iterator[tuple[str, Tensor]]:
        if (model := self.model()) is not None:
            yield from model.named_parameters()
        if (optimizer := self.optimizer()) is not None:
            for number, group in enumerate(optimizer.param_groups):
                for index, parameter in enumerate(group["params"]):
                    yield f"param_groups[{number}][{index}]", parameter


class Roster:
    """Gives each parameter of the job exactly one slot, however models and optimizers overlap.

    Ranks collect garbage at different times. So a released slot keeps its place until all ranks
    have released it, and nothing that they must agree on depends on what is still alive.
    """

    def __init__(self, job: Job, on_new_slot: Callable[[Slot], None]) -> None:
        self._job = job
        self._on_new_slot = on_new_slot
        self.slots: list[Slot] = []
        self._live: dict[int, Slot] = {}  # By their parameters' ids.
        self.enrolments: dict[Enrolment, GradientGroup] = {}  # With the group that each adds to.
        self.enrolled = 0  # How many there have ever been.

    def slots_of(self, ids: Iterable[int]) -> list[Slot]:
        return [self._live[each] for each in ids if each in self._live]

    def named_parameters(self) -> dict[str, Tensor]:
        models: dict[GradientGroup, dict[str, Tensor]] = {}
        for slot in self.slots:
            if slot.parameter is not None and slot.needs_key:
                models.setdefault(slot.group, {})[slot.name] = slot.parameter
        return {
            f"{number}/{name}" if len(models) > 1 else name: parameter
            for number, model in enumerate(models.values())
            for name, parameter in model.items()
        }

    def enrol(
        self, model: nn.Module, optimizer: Optimizer, overlap: str, compression: str
    ) -> Enrolment:
        """Parameters that were enrolled before move to the new enrolment's group."""
        enrolment = Enrolment(self.enrolled, model, optimizer)
        named = enrolment.named_parameters()
        check_parameters([(name, each) for name, each in named if each.requires_grad])
        earlier = self.slots_of(id(parameter) for _, parameter in named)
        age = min([enrolment.number, *(slot.group.age for slot in earlier)])
        for slot in earlier:
            self._release(slot, keeps_digest=False)
        self.enrolled += 1
        self.enrolments[enrolment] = GradientGroup(self._job, overlap, compression, age)
        self.refresh()
        return enrolment

    def refresh(self) -> None:
        """Follows what the script has added to the models and optimizers, or taken from them."""
        has_changed = False
        for enrolment, group in reversed(self.enrolments.items()):
            if (ids := enrolment.current_ids()) != enrolment.ids:
                for name, parameter in enrolment.named_parameters():
                    if id(parameter) not in self._live:
                        slot = self._live[id(parameter)] = Slot(name, parameter, group)
                        self.slots.append(slot)
                        self._on_new_slot(slot)
                enrolment.ids, has_changed = ids, True
        if has_changed:
            self.release_unused()

    def release_unused(self) -> None:
        used: set[int] = set()
        models: set[int] = set()
        for enrolment in reversed(list(self.enrolments)):
            model = enrolment.model()
            if enrolment.optimizer() is None and (model is None or id(model) in models):
                del self.enrolments[enrolment]
            models.add(id(model))
            used.update(ids := enrolment.current_ids())
            if ids != enrolment.ids:
                enrolment.ids = []  # So that `refresh` looks again, whatever is put back.
        for slot in self.slots_of(self._live.keys() - used):
            self._release(slot, keeps_digest=self._job.size > 1)

    def _release(self, slot: Slot, *, keeps_digest: bool) -> None:
        key = id(slot.parameter)
        slot.release(keeps_digest=keeps_digest)
        del self._live[key]
