"""Collects training loops that must end with the weights of one plain process, or be refused."""

import numpy as np
import pytest
from forked_jobs import run_job, values_of
from jobs import MODES
from trainer import Trainer, weights_of

import gradsync

SETTINGS = [(mode, overlap) for mode in MODES for overlap in ("backward", "full")]
SETTINGS.append(("allreduce", "none"))


class LoopSuite:
    """The loops of one test file. A loop takes a Trainer, and returns its model."""

    def __init__(self):
        self._loops, self._refused = [], []

    def loop(self, function):
        self._loops.append(function)
        return function

    def refused(self, message):
        def register(function):
            self._refused.append(pytest.param(function, message, id=function.__name__))
            return function

        return register

    def test_of_weights(self):
        """A test that runs all loops in one job, since a job takes a while to start."""

        @pytest.mark.parametrize(("mode", "overlap"), SETTINGS)
        def test(mode, overlap):
            first, second = values_of(_run_loops, self._loops, overlap, mode=mode)
            for name, expected in _run_loops(self._loops, None).items():
                np.testing.assert_allclose(first[name], expected, atol=1e-5, err_msg=name)
                np.testing.assert_array_equal(first[name], second[name], err_msg=name)

        return test

    def test_of_refusals(self):
        @pytest.mark.parametrize(("mode", "overlap"), [("allreduce", "backward"), ("ps", "full")])
        @pytest.mark.parametrize(("function", "message"), self._refused)
        def test(function, message, mode, overlap):
            outcomes = run_job(_run_refused, function, overlap, mode=mode)
            assert not outcomes[0].was_at_shutdown
            for outcome in outcomes:
                assert message in outcome.error, outcome.error

        return test


def _run_loops(loops, overlap):
    weights = {}
    for function in loops:
        try:
            weights[function.__name__] = weights_of(function(Trainer(overlap)))
        except gradsync.Error as error:
            raise AssertionError(function.__name__) from error
    return weights


def _run_refused(function, overlap):
    function(Trainer(overlap))
