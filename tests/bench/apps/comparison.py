"""Measures one program in each way of reaching the device, and compares what it finds."""

import json
import math
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mps import Mps
from programs import Program
from table import Json, Table
from team import Failure, Team


def python_command(script: str) -> list[str]:
    return [sys.executable, "-B", str(Path(__file__).with_name(script))]


@dataclass(frozen=True)
class Settings:
    clmuxctl: str
    device_name: str
    mps: Mps | None
    runs: int
    seconds: float


class Comparison:
    """Its processes last through all the runs. While one team runs, the others are blocked reading their input."""

    def __init__(self, program: Program, settings: Settings) -> None:
        self.program = program
        self.settings = settings
        command = [*python_command(program.script), settings.device_name, *program.arguments]
        self.teams = {"direct": Team(command), "clmux": Team([settings.clmuxctl, "run", "--opencl", "--", *command])}
        if settings.mps and program.cuda_arguments:
            self.teams["cuda_mps"] = Team([*settings.mps.wrapper, *command, *program.cuda_arguments])

    def measure(self, count: int, table: Table) -> None:
        """Counts must not fall from one call to the next."""
        self.start(count)
        rates: dict[str, list[float]] = {way: [] for way in self.teams}
        units_through_clmux = 0
        before = self.sessions()
        for _ in range(self.settings.runs):
            for way, team in self.teams.items():
                units, seconds = team.run(self.settings.seconds)
                rates[way].append(units / seconds)
                units_through_clmux += units if way == "clmux" else 0
        # Some programs turn to the host's processor when OpenCL fails them, and still give the right results.
        after = self.sessions()
        launches = [now["launches"] - before.get(key, {}).get("launches", 0) for key, now in after.items()]
        if sum(each > 0 for each in launches) < count:
            raise Failure(f"the daemon counted launches of {launches} for {count} processes")
        backends = {now["backend"] for now, made in zip(after.values(), launches, strict=True) if made > 0}
        if len(backends) > 1:
            raise Failure(f"the processes ran on different back ends: {sorted(backends)}")
        table.add(self.program, count, backends.pop(), rates, sum(launches) / units_through_clmux)

    def dismiss(self) -> None:
        for team in self.teams.values():
            team.dismiss()

    def start(self, count: int) -> None:
        for team in self.teams.values():
            team.grow_to(count)
        for way in ["direct", "clmux"]:
            self.teams[way].await_ready()
            self.compare_findings(way, self.teams["direct"].findings[0])
        if self.settings.mps and "cuda_mps" in self.teams:
            try:
                self.teams["cuda_mps"].await_ready()
                self.settings.mps.check_used()
                self.compare_findings("cuda_mps", self.program.cuda_findings)
            except Failure as failure:
                print(f"CUDA under MPS is skipped: {failure}", flush=True)
                self.teams.pop("cuda_mps").dismiss()

    def compare_findings(self, way: str, names: Iterable[str]) -> None:
        expected, tolerance = self.teams["direct"].findings[0], self.program.tolerance
        for found in self.teams[way].findings:
            if not all(
                math.isclose(found[name], expected[name], rel_tol=tolerance, abs_tol=tolerance) for name in names
            ):
                raise Failure(f"the first direct process found {expected}, but a {way} one {found}")

    def sessions(self) -> dict[int, Json]:
        """The daemon's, by id."""
        status = json.loads(subprocess.check_output([self.settings.clmuxctl, "status", "--json"]))
        return {session["id"]: session for session in status["sessions"]}
