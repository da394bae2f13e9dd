"""Scripts that poll should_stop() get to save, whichever processes the signal reaches."""

import contextlib
import os
import pty
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import GRADSYNC, free_port, wait_until

# It marks no steps, and takes its time to save.
POLLS = """
import os, pathlib, time, gradsync
gradsync.init({options})
step = 0
while not gradsync.should_stop():
    step += 1
    print("step", step, flush=True)
    if step == 2:
        pathlib.Path(f"running{{gradsync.rank()}}-{{os.getpid()}}").touch()
    time.sleep(0.01)
time.sleep(0.3)
pathlib.Path(f"saved{{gradsync.rank()}}").write_text(str(step))
"""

LOADS = """
import pathlib, sys, torch, gradsync, gradsync.torch
if __name__ == "__main__":
    gradsync.init()
    loader = torch.utils.data.DataLoader(
        range(10**9), num_workers=1, multiprocessing_context=sys.argv[1])
    batches = iter(loader)
    next(batches)
    while not gradsync.should_stop():
        next(batches)
        pathlib.Path("running0-0").touch()
    for _ in range(10):  # More than were fetched ahead.
        next(batches)
    pathlib.Path("saved0").write_text("1")
"""


@contextlib.contextmanager
def started(folder, *command, **options):
    with (folder / "log").open("a") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | options
        # Under nohup, the tests would pass on an ignored SIGHUP, which gradsync respects.
        words = ["env", "--default-signal=HUP", *map(str, command)]
        with subprocess.Popen(words, cwd=folder, **streams) as process:
            try:
                yield process
            finally:
                process.kill()


def script_in(folder, text, *arguments):
    (folder / "script.py").write_text(text)
    return [sys.executable, "script.py", *arguments]


def running_ranks(folder, count=2):
    """Gives their process ids, once they all poll."""
    wait_until(lambda: len(list(folder.glob("running*"))) == count)
    return [int(file.name.split("-")[1]) for file in sorted(folder.glob("running*"))]


def family_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    return [pid, *(each for child in children for each in family_of(child))]


def assert_saved(folder, process, status, ranks=2):
    assert process.wait(120) == status, (folder / "log").read_text()
    steps = [file.read_text() for file in folder.glob("saved*")]
    assert len(steps) == ranks, (folder / "log").read_text()
    assert len(set(steps)) == 1


@pytest.mark.parametrize(
    ("mode", "target", "number"),
    [
        ("ps", "launcher", signal.SIGTERM),
        ("ps", "rank", signal.SIGHUP),
        ("ps", "all", signal.SIGINT),
        ("ps", "all under a shell", signal.SIGHUP),
        ("allreduce", "rank", signal.SIGINT),
        ("allreduce", "all", signal.SIGTERM),
        ("allreduce", "all under a shell", signal.SIGTERM),
    ],
)
def test_a_script_that_marks_no_steps_saves(tmp_path, mode, target, number):
    script = script_in(tmp_path, POLLS.format(options=""))
    if target == "all under a shell":
        script = ["sh", "-c", shlex.join(script) + "; true"]
    train = [GRADSYNC, "train", "--workers", 2, "--mode", mode, "--", *script]
    with started(tmp_path, *train) as job:
        ranks = running_ranks(tmp_path)
        for pid in {"launcher": [job.pid], "rank": ranks[1:]}.get(target, family_of(job.pid)):
            os.kill(pid, number)
        assert_saved(tmp_path, job, 75)


def test_a_job_saves_when_its_terminal_closes(tmp_path):
    train = [GRADSYNC, "train", "--workers", 2, "--out", "out", "--"]
    train += script_in(tmp_path, POLLS.format(options=""))
    window, terminal = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    in_terminal = ["env", "--default-signal=HUP", "setsid", "--ctty"]
    with started(tmp_path, *in_terminal, *train, **streams) as job:
        os.close(terminal)
        running_ranks(tmp_path)
        os.close(window)
        assert_saved(tmp_path, job, 75)
    assert '"stopped"' in (tmp_path / "out/result.json").read_text()


def test_a_signal_to_a_server_that_was_started_by_hand_lets_the_ranks_save(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    options = f"mode='ps', servers=1, coordinator='{address}'"
    script = script_in(tmp_path, POLLS.format(options=options))
    with contextlib.ExitStack() as stack:
        server, *ranks = [
            stack.enter_context(started(tmp_path, *command))
            for command in (
                [GRADSYNC, "server", "--coordinator", address],
                ["env", "WORLD_SIZE=2", "RANK=0", *script],
                ["env", "WORLD_SIZE=2", "RANK=1", *script],
            )
        ]
        running_ranks(tmp_path)
        server.terminate()
        assert ranks[1].wait(120) == 0
        assert_saved(tmp_path, ranks[0], 0)
        assert server.wait(120) == 75


@pytest.mark.parametrize(("start", "number"), [("fork", signal.SIGTERM), ("spawn", signal.SIGHUP)])
def test_a_loaders_workers_outlast_a_signal_to_every_process(tmp_path, start, number):
    with started(tmp_path, *script_in(tmp_path, LOADS, start)) as script:
        running_ranks(tmp_path, count=1)
        for pid in family_of(script.pid):
            os.kill(pid, number)
        assert_saved(tmp_path, script, 0, ranks=1)


def test_a_later_ctrl_c_ends_a_script_that_is_slow_to_save(tmp_path):
    text = POLLS.format(options="").replace("sleep(0.3)", "sleep(600)")
    with started(tmp_path, "env", "--default-signal=INT", *script_in(tmp_path, text)) as script:
        running_ranks(tmp_path, count=1)
        wait_until(lambda: script.send_signal(signal.SIGINT) or script.poll() is not None)
        assert script.returncode == -signal.SIGINT
