"""The critical section in which the averager works."""

import contextlib
from collections.abc import Iterator

import torch

from gradsync._job import DriftError
from gradsync._native import Error
from gradsync.torch import _guards


class CriticalSection:
    """Keeps guards and finalizers out of the averager's work, and remembers its first failure."""

    def __init__(self) -> None:
        self.is_busy = False
        self._failure: str | None = None

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        was_busy, self.is_busy = self.is_busy, True
        try:
            with _guards.bypassed():
                yield
        finally:
            self.is_busy = was_busy

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """An exception in here leaves the ranks out of step, so every later use raises too."""
        if self._failure is not None:
            raise Error(self._failure)
        try:
            with self.exclusive(), torch.inference_mode(False):
                yield
        except DriftError:
            raise
        except BaseException as error:
            self._failure = str(error) or f"averaging was interrupted by {type(error).__name__}"
            raise
