"""Processes of one program that reach the device in one way, and run together."""

import json
import os
import select
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from typing import Any

# A CPU can take minutes over eight first builds.
START_SECONDS = 240
OVERRUN_SECONDS = 60
EXIT_SECONDS = 15
# Time enough for every process to have read its request before the common start.
NOTICE_SECONDS = 0.02


class Failure(Exception):
    """A program could not be measured."""


class Process:
    def __init__(self, command: list[str]) -> None:
        self.errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        # In a group of its own, so that a kill also reaches the program behind clmuxctl.
        self.child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            bufsize=0,
            start_new_session=True,
        )
        assert self.child.stdin and self.child.stdout
        self.requests, self.answers = self.child.stdin, self.child.stdout

    def send(self, request: object) -> None:
        # If it has died, receive() says why.
        with suppress(BrokenPipeError):
            self.requests.write(json.dumps(request).encode() + b"\n")

    def receive(self, seconds: float) -> Any:
        is_ready = select.select([self.answers], [], [], seconds)[0]
        if is_ready and (line := self.answers.readline()):
            return json.loads(line)
        self.errors.seek(0)
        raise Failure(f"a process {'ended' if is_ready else 'did not answer'}:\n{self.errors.read()[-3000:].strip()}")

    def reap(self, deadline: float) -> None:
        try:
            self.child.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()
        self.answers.close()
        self.errors.close()


class Team:
    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.processes: list[Process] = []
        # Of each process that is ready.
        self.findings: list[dict[str, float]] = []

    def grow_to(self, size: int) -> None:
        while len(self.processes) < size:
            self.processes.append(Process(self.command))

    def await_ready(self) -> None:
        for process in self.processes[len(self.findings) :]:
            self.findings.append(process.receive(START_SECONDS))

    def run(self, seconds: float) -> tuple[int, float]:
        """Returns the units of work that all did, and the seconds until the last had ended."""
        start = time.monotonic() + NOTICE_SECONDS
        for process in self.processes:
            process.send([start, start + seconds])
        units, ends = zip(*(process.receive(seconds + OVERRUN_SECONDS) for process in self.processes), strict=True)
        return sum(units), max(ends) - start

    def dismiss(self) -> None:
        for process in self.processes:
            process.requests.close()
        deadline = time.monotonic() + EXIT_SECONDS
        while self.processes:
            self.processes.pop().reap(deadline)
