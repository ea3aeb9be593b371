"""Runs other people's OpenCL programs directly and through clmux, and compares what they find.

It runs under `clmuxctl run`, whose daemon counts the launches. The node must have one OpenCL device.
"""

import argparse
import bz2
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
LEAST_PIGLIT_SHARE = 0.98
# What a device says differently through clmux, since it has no such feature there: see docs/opencl.md.
HIDDEN_QUERIES = re.compile(
    "PLATFORM_(NAME|VERSION|EXTENSIONS|ICD|HOST_TIMER)|DEVICE_EXTENSIONS|CONFORMANCE|PARTITION|SVM|BUILT_IN"
    "|EXECUTION_CAPABILITIES|SUB_GROUP|NON_UNIFORM|GLOBAL_VARIABLE|PIPE|ON_DEVICE|DEVICE_ENQUEUE|IMAGE_PITCH"
    "|IMAGE_BASE|COMMAND_BUFFER|SPIR_VERSIONS"
    # clmux offers USM wherever it offers SVM.
    "|MEM_CAPABILITIES_INTEL"
    # PoCL takes these from the memory that is free as it starts.
    "|GLOBAL_MEM_SIZE|MAX_MEM_ALLOC_SIZE|IMAGE_MAX_BUFFER_SIZE|IMAGE2D_MAX"
    # clmux offers out-of-order queues on every device.
    "|QUEUE_ON_HOST_PROPERTIES"
)


def device_facts(output: str) -> object:
    assert "error" not in output, output
    facts = re.findall(r"^(?:\[\S+\])? +(CL_\w+) *(.*)$", output, re.MULTILINE)
    return sorted(fact for fact in facts if not HIDDEN_QUERIES.search(fact[0]))


def measured_rows(output: str) -> object:
    return re.findall(r"^ +(\S.*?) +: [\d.]+(?: us)?$", output, re.MULTILINE)


def test_counts(output: str) -> object:
    counts = re.findall(r"(\d+) test\(s\) (passed|skipped|failed)", output)
    return {verdict: sum(int(number) for number, each in counts if each == verdict) for _, verdict in counts}


@dataclass
class Program:
    name: str
    command: list[str]
    findings: Callable[[str], object] = str.splitlines
    least_launches: int = 1
    is_quick: bool = True
    runs_on_rusticl: bool = False


PYTHON = "/usr/bin/python3"
CLPEAK = ["clpeak", "--kernel-latency", "--transfer-bandwidth", "--global-bandwidth", "--compute-sp"]
PROGRAMS = [
    Program("clinfo", ["clinfo", "--raw"], device_facts, least_launches=0, runs_on_rusticl=True),
    Program("clpeak", CLPEAK, measured_rows, is_quick=False),
    Program("pyopencl", [PYTHON, str(HERE / "arrays.py")], runs_on_rusticl=True),
    Program("pyopencl-again", [PYTHON, str(HERE / "arrays.py")], runs_on_rusticl=True),
    Program("pyopencl-svm", [PYTHON, str(HERE / "svm.py")]),
    Program("clblast-xaxpy", ["clblast_test_xaxpy"], test_counts),
    *(
        Program(f"clblast-{name}", [f"clblast_test_{name}"], test_counts, is_quick=False)
        for name in ["xdot", "xnrm2", "xgemv"]
    ),
    Program("opencv", [PYTHON, str(HERE / "pictures.py")], least_launches=5, is_quick=False),
    Program("opencv-again", [PYTHON, str(HERE / "pictures.py")], least_launches=5, is_quick=False),
]


class Routes:
    """Starts programs either way, each way with its own caches of saved binaries."""

    def __init__(self, clmuxctl: str, scratch: Path) -> None:
        self.clmuxctl = clmuxctl
        self.scratch = scratch

    def run(self, route: str, label: str, command: list[str]) -> str:
        cache = self.scratch / route
        cache.mkdir(exist_ok=True)
        changes = {"CLMUX_DOMAIN": label, "OPENCV_OPENCL_DEVICE": ":CPU|GPU:0", "OPENCV_OPENCL_CACHE_DIR": str(cache)}
        # PyOpenCL keeps its binaries there, and PoCL's own cache may stay warm.
        changes |= {"XDG_CACHE_HOME": str(cache), "POCL_CACHE_DIR": str(Path.home() / ".cache/clmux/compat")}
        wrapper = [self.clmuxctl, "run", "--opencl", "--"] if route == "clmux" else []
        ended = subprocess.run(wrapper + command, env=os.environ | changes, capture_output=True, text=True, check=False)
        if ended.returncode != 0:
            sys.exit(f"{label} ({route}) exited with {ended.returncode}:\n{ended.stdout}{ended.stderr}")
        return ended.stdout

    def ask(self, listing: str) -> dict:
        return json.loads(subprocess.check_output([self.clmuxctl, listing, "--json"]))

    def launches(self, label: str) -> int:
        deadline = time.monotonic() + 60
        while self.ask("status")["sessions"]:
            assert time.monotonic() < deadline, "a session has outlived its program"
        return sum(account["launches"] for account in self.ask("accounts")["accounts"] if account["label"] == label)


def compare(routes: Routes, program: Program) -> bool:
    direct, through = (
        program.findings(routes.run(route, program.name, program.command)) for route in ["direct", "clmux"]
    )
    launches = routes.launches(program.name)
    agree = bool(direct) and direct == through and launches >= program.least_launches
    found = direct if isinstance(direct, dict) else f"{len(direct)} results"
    print(f"{program.name:16} {'same' if agree else 'WRONG':5} {launches:7} launches  {found}", flush=True)
    if direct != through:
        for name, own, other in [("direct", direct, through), ("clmux", through, direct)]:
            print(f"  {name}:", own if isinstance(own, dict) else [each for each in own if each not in other])
    return agree


def piglit_verdicts(folder: Path) -> dict[str, str]:
    """Of each test, and of each of its subtests."""
    verdicts = {}
    for name, test in json.loads(bz2.decompress((folder / "results.json.bz2").read_bytes()))["tests"].items():
        subtests = {f"{name}@{part}": verdict for part, verdict in test["subtests"].items() if part != "__type__"}
        verdicts |= subtests if subtests and test["result"] not in ("crash", "timeout") else {name: test["result"]}
    return verdicts


def compare_piglit(routes: Routes, results: Path, is_quick: bool) -> bool:
    choice = ["-t", "^api@", "-t", "^custom@"] if is_quick else []
    for route in ["direct", "clmux"]:
        if route == "clmux" or not (results / route / "results.json.bz2").exists():
            routes.run(
                route, "piglit", ["piglit", "run", "cl", "-1", "-o", "--timeout", "120", *choice, str(results / route)]
            )
    direct, through = piglit_verdicts(results / "direct"), piglit_verdicts(results / "clmux")
    passing = [name for name, verdict in direct.items() if verdict == "pass"]
    lost = [name for name in passing if through.get(name) != "pass"]
    gained = [name for name, verdict in through.items() if verdict == "pass" and direct.get(name) != "pass"]
    broken = [name for name, verdict in through.items() if verdict in ("crash", "timeout", "incomplete")]
    share = 1 - len(lost) / len(passing)
    print(
        f"piglit: {len(passing) - len(lost)} of the {len(passing)} that pass directly ({share:.2%}) pass through clmux,"
    )
    print(f"  and {len(gained)} others; {len(broken)} crash or hang; {routes.launches('piglit')} launches")
    for name in sorted({*lost, *broken}):
        print(f"  {through.get(name, 'not run')}: {name}")
    return share >= LEAST_PIGLIT_SHARE and not broken


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run compat", description=__doc__.splitlines()[0])
    parser.add_argument("clmuxctl", help=argparse.SUPPRESS)
    parser.add_argument("--quick", action="store_true", help="only the short programs, and piglit's tests of the API")
    parser.add_argument("--results", type=Path, help="keep piglit's results here, and reuse a direct run that is there")
    parser.add_argument("--rusticl", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        routes = Routes(options.clmuxctl, Path(scratch))
        print("On", routes.ask("devices")["devices"][0]["name"], flush=True)
        programs = [program for program in PROGRAMS if program.is_quick or not options.quick]
        verdicts = [compare(routes, program) for program in programs if program.runs_on_rusticl or not options.rusticl]
        if not options.rusticl:
            verdicts.append(compare_piglit(routes, options.results or Path(scratch) / "piglit", options.quick))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
