"""The command's figures of a script that runs ahead of its GPU, which is a stand-in."""

import pytest
from jobs import python, result_of

# The GPU computes for 3 s in a step, and stands idle for 1 s in each of its two waits. It reaches
# an event only when ten more have been recorded, or when the script waits for it.
AHEAD_OF_A_GPU = """
    from gradsync import _gpu_clock, _job

    class Event:
        recorded, reached, milliseconds = 0, 0, 0

        def __init__(self, _gpu):
            Event.recorded += 1
            self.number, self.at = Event.recorded, Event.milliseconds

        def query(self):
            return self.number <= max(Event.reached, Event.recorded - 10)

        def synchronize(self):
            assert step == 7, "the script was held up before its last step"
            Event.reached = max(Event.reached, self.number)

        def elapsed_time(self, later):
            assert self.query() and later.query()
            return later.at - self.at

    _gpu_clock._record_event = Event
    gradsync.init()
    job = _job.current()
    job.gpu = 0
    job.end_step(by_script=False)
    gradient = np.ones(1000, np.float32)
    for step in range(8):
        Event.milliseconds += 3000
        gradsync.average_(gradient)
        with job.waiting():
            Event.milliseconds += 1000
        with job.waiting(), job.waiting():
            Event.milliseconds += 1000
        gradsync.end_step()"""


@pytest.mark.parametrize("command", ["train", "compare --repeats 1 --steps 8"])
def test_steps_and_waits_are_timed_on_the_gpu(command):
    flags = f"{command} --workers 1 --mode allreduce"
    (run,) = result_of(flags, *python(AHEAD_OF_A_GPU))["runs"]
    assert run["step_seconds"] == pytest.approx(5)
    assert run["exposed_comm_seconds"] == pytest.approx(2)
    assert run["gradient_bytes"] == 4000
