"""Runs the check's processes within their time, and keeps what they print."""

import contextlib
import os
import shlex
import signal
import subprocess
import textwrap
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

OK, FAILED, TIMED_OUT, NOT_RUN = "ok", "FAILED", "TIMED OUT", "NOT RUN"

# After one rank has failed, the others have this long to say what they saw.
_GRACE_SECONDS = 3
_LINES_SHOWN = 15


@dataclass(frozen=True)
class Process:
    words: Sequence[object]
    environment: Mapping[str, str]


@dataclass(frozen=True)
class Outcome:
    verdict: str
    output: str = ""
    seconds: float = 0


class Report:
    """What the check prints, which the folder of logs gets too."""

    def __init__(self, logs: Path) -> None:
        self.logs = logs
        self.failures: list[str] = []
        self._summary = logs / "summary.txt"
        self._summary.write_text("")

    def say(self, text: str) -> None:
        print(text, flush=True)
        with self._summary.open("a") as summary:
            print(text, file=summary)

    def detail(self, text: str) -> None:
        if text.strip():
            self.say(textwrap.indent(text.rstrip(), "    "))


class Part:
    """Some steps that share a log and a time limit. `patience` stretches each step's own limit."""

    def __init__(self, name: str, report: Report, seconds: float, patience: float) -> None:
        self.name, self.report, self.patience = name, report, patience
        self._deadline = time.monotonic() + seconds
        self._log = report.logs / f"{name}.log"
        self._log.write_text("")

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def run(self, title: str, seconds: float, processes: Sequence[Process]) -> Outcome:
        """Runs processes side by side. None of them outlives the call."""
        began = time.monotonic()
        deadline = min(began + seconds, self._deadline)
        if deadline <= began:
            return Outcome(NOT_RUN)
        with self._log.open("a") as log, contextlib.ExitStack() as cleanup:
            print(
                f"\n=== {title}: {shlex.join(map(str, processes[0].words))}", file=log, flush=True
            )
            start = log.tell()
            running = []
            try:
                for each in processes:
                    running.append(
                        subprocess.Popen(
                            [str(word) for word in each.words],
                            env=each.environment,
                            stdin=subprocess.DEVNULL,
                            stdout=log,
                            stderr=log,
                            start_new_session=True,
                        )
                    )
                    cleanup.callback(_end, running[-1])
            except OSError as error:
                print(error, file=log)
                verdict = FAILED
            else:
                verdict = _await(running, deadline)
                if verdict != OK:
                    print("exit statuses:", *(each.poll() for each in running), file=log)
        output = self._log.read_bytes()[start:].decode(errors="replace")
        return Outcome(verdict, output, time.monotonic() - began)

    def judge(self, title: str, outcome: Outcome) -> bool:
        """Reports a step, with the end of its output unless it passed."""
        self.report.say(f"{outcome.verdict:<9} {outcome.seconds:3.0f} s  {title}")
        if outcome.verdict != OK:
            self.report.failures.append(f"{self.name}: {title}")
            lines = outcome.output.splitlines()[-_LINES_SHOWN:]
            self.report.detail("\n".join(line[:200] for line in lines))
        return outcome.verdict == OK

    def step(self, title: str, seconds: float, *processes: Process) -> str | None:
        """Runs and reports a step. Gives its output if it passed."""
        outcome = self.run(title, seconds * self.patience, processes)
        return outcome.output if self.judge(title, outcome) else None


def _await(running: Sequence["subprocess.Popen[bytes]"], deadline: float) -> str:
    while True:
        statuses = [each.poll() for each in running]
        if any(statuses):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        if None not in statuses:
            return FAILED if any(statuses) else OK
        if time.monotonic() >= deadline:
            return FAILED if any(statuses) else TIMED_OUT
        time.sleep(0.02)


def _end(process: "subprocess.Popen[bytes]") -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        # A process may be stuck in the GPU's driver.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
