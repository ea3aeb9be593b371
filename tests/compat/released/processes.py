"""Runs programs under deadlines, and sees which of clmux's files they and their children have loaded."""

import os
import re
import select
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

PATIENCE = 120
PRODUCT_FILE = re.compile(r" (/.*/(?:clmuxd|clmux-worker|libclmux\.so[.\d]*|libclmux-icd\.so))$", re.MULTILINE)

Command = Sequence[str | Path]
Environment = dict[str, str]


class Failure(Exception):
    """Its text is the evidence."""


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise Failure(f"{what} is {found!r}, not {wanted!r}")


def family_of(pid: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for each in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            parent = Path(f"/proc/{each}/stat").read_bytes().rpartition(b")")[2].split()[1]
            children.setdefault(int(parent), []).append(int(each))
    family = [pid]
    for member in family:
        family.extend(children.get(member, []))
    return family


def loaded_by(pid: int) -> set[Path]:
    """By it and its descendants, at this moment. The kernel gives the paths with no links in them."""
    found = set()
    for member in family_of(pid):
        with suppress(OSError):
            found.update(PRODUCT_FILE.findall(Path(f"/proc/{member}/maps").read_text(errors="replace")))
    return set(map(Path, found))


class Process:
    """A child that prints to a file, so that it never waits for a reader."""

    def __init__(self, child: subprocess.Popen[bytes], folder: Path) -> None:
        self.child = child
        self.folder = folder
        self.loaded: set[Path] = set()

    def output(self) -> str:
        return (self.folder / "output").read_text(errors="replace")

    def errors(self) -> str:
        return (self.folder / "errors").read_text(errors="replace")

    def failure(self, what: str) -> Failure:
        return Failure(f"`{shlex.join(map(str, self.child.args))}` {what}\n{self.output()}{self.errors()}")

    def has_ended(self, deadline: float) -> bool:
        """Waits briefly, and adds to `loaded`."""
        if time.monotonic() > deadline:
            raise self.failure("passed its deadline")
        with suppress(subprocess.TimeoutExpired):
            self.child.wait(0.2)
            return True
        self.loaded |= loaded_by(self.child.pid)
        return False

    def await_line(self, line: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while not self.has_ended(deadline):
            if line in self.output().splitlines():
                self.loaded |= loaded_by(self.child.pid)
                return
        raise self.failure(f"ended before it printed {line!r}")

    def wait(self, seconds: float = PATIENCE) -> int:
        """Closes its input first, which lets a client that has paused go on."""
        self.child.stdin.close()
        deadline = time.monotonic() + seconds
        while not self.has_ended(deadline):
            pass
        return self.child.returncode

    def finish(self) -> str:
        if status := self.wait():
            raise self.failure(f"gave status {status}")
        return self.output()


@contextmanager
def started(command: Command, environment: Environment | None = None, kept: Sequence[int] = ()) -> Iterator[Process]:
    """It runs in an empty folder, and is killed with its descendants if it outlasts the block."""
    with (
        tempfile.TemporaryDirectory(prefix="clmux-") as folder,
        open(f"{folder}/output", "ab") as output,
        open(f"{folder}/errors", "ab") as errors,
        subprocess.Popen(
            command,
            env=os.environ | (environment or {}),
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=errors,
            pass_fds=kept,
        ) as child,
    ):
        try:
            yield Process(child, Path(folder))
        finally:
            for pid in family_of(child.pid) if child.poll() is None else []:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def run(command: Command, environment: Environment | None = None) -> str:
    with started(command, environment) as process:
        return process.finish()


@contextmanager
def serving(command: Command) -> Iterator[Process]:
    """Starts a clmuxd, and stops it in good order."""
    reading, writing = os.pipe()
    with open(reading, "rb", 0) as ready, started([*command, "--ready-fd", str(writing)], kept=[writing]) as daemon:
        os.close(writing)
        if not select.select([ready], [], [], PATIENCE)[0] or not ready.read(1):
            raise daemon.failure("did not start")
        try:
            yield daemon
        except Failure as failure:
            raise Failure(f"{failure}\nthe daemon's log:\n{daemon.errors()}") from None
        finally:
            daemon.child.terminate()
            daemon.wait()
        daemon.finish()
