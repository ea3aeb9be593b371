"""Builds SYCL programs with DPC++, runs them directly and through clmux, and compares what they find.

It runs under `clmuxctl run`, whose daemon has Intel's runtime for CPUs as its one driver.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compat import HERE, Program, Routes, compare

FEATURES = ["usm", "linked", "reductions", "sub_groups", "uneven_groups", "queues", "atomics", "profiling", "buffers"]
SCENARIOS = {
    "scenarios": [
        *["many_queues", "empty_queue", "early_profile", "buffer_location", "location_after_copy", "held_mutex"],
        *["only_polling", "failed_dependency", "long_chain", "behind_accessor", "bad_work_groups", "empty_commands"],
        *["exit_in_flight", "threads_on_a_buffer", "released_in_use", "too_much_memory"],
    ],
    "processes": [
        *["no_device", "forked_child", "killed_in_kernel", "killed_at_random", "stopped_neighbour"],
        *["flooding_neighbour", "freed_pattern", "crashing_neighbour"],
    ],
}
ROUTES = ["direct", "clmux"]


def build(prefix: Path, folder: Path, source: Path) -> str:
    program = folder / source.stem
    changed = max(each.stat().st_mtime for each in [source, *source.parent.glob("*.hpp")])
    if not program.exists() or program.stat().st_mtime < changed:
        print(f"compiling {source.name}", file=sys.stderr, flush=True)
        folder.mkdir(parents=True, exist_ok=True)
        options = ["-fsycl", "-std=c++20", "-O2", f"-Wl,-rpath,{prefix / 'lib'}"]
        if source.stem in SCENARIOS:
            # A kernel that the driver refuses must not take the other scenarios with it.
            options.append("-fsycl-device-code-split=per_kernel")
        subprocess.run([prefix / "bin/icpx", *options, source, "-o", program], check=True)
    return str(program)


def try_scenario(routes: Routes, program: str, name: str) -> bool:
    """Fails only if clmux spoils what is right directly."""
    command = ["sh", "-c", 'timeout 30 "$@" >&2; echo $?', "sh", program, name]
    statuses = [int(routes.run(route, "scenarios", command)) for route in ROUTES]
    direct, through = ({0: "right", 1: "wrong", 124: "over 30 s"}.get(status, "crashes") for status in statuses)
    print(f"{name:20} {direct:9} {through}", flush=True)
    return through == "right" or direct != "right"


def proportional_mib(pid: int) -> float:
    return int(re.findall(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)[0]) / 1024


def report_crowd(routes: Routes, program: str) -> None:
    """The second of two rounds counts, in which the daemon has the program."""
    for route in ROUTES:
        wrapper = [routes.clmuxctl, "run", "--opencl", "--"] if route == "clmux" else []
        command = [*wrapper, "sh", "-c", 'echo $$; exec "$@"', "sh", program, "first_result"]
        for _ in range(2):
            start = time.monotonic()
            crowd = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(8)]
            pids = [int(each.stdout.readline()) for each in crowd]
            assert all(each.stdout.readline() == b"ready\n" for each in crowd)
            seconds = time.monotonic() - start
            memory = sum(map(proportional_mib, pids))
            for each in crowd:
                each.communicate()
        print(f"eight processes, {route}: {seconds:.2f} s to their first results, and {memory:.0f} MiB of their own")


def report_times(routes: Routes, program: str) -> None:
    direct, through = (
        dict(line.split(": ") for line in routes.run(route, "timing", [program]).splitlines()) for route in ROUTES
    )
    print(f"{'microseconds':16} {'direct':>9} {'clmux':>9}")
    for name in direct:
        own, other = float(direct[name]), float(through[name])
        print(f"{name:16} {own:9.1f} {other:9.1f} {other / own:6.2f}x")


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run compat --sycl", description=__doc__.splitlines()[0])
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("prefix", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    built = {path.stem: build(options.prefix, options.build / "sycl", path) for path in (HERE / "sycl").glob("*.cpp")}
    programs = [Program(name, [built["features"], name]) for name in FEATURES]
    programs.append(Program("device_global", [built["globals"]]))
    with tempfile.TemporaryDirectory() as scratch:
        routes = Routes(str(options.build / "bin/clmuxctl"), Path(scratch))
        print("On", routes.ask("devices")["devices"][0]["name"], flush=True)
        verdicts = [compare(routes, program) for program in programs]
        print(f"{'scenario':20} {'direct':9} clmux")
        verdicts += [try_scenario(routes, built[file], name) for file, names in SCENARIOS.items() for name in names]
        report_crowd(routes, built["scenarios"])
        report_times(routes, built["timing"])
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
