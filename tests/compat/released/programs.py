"""A release's own programs, unchanged, pass with the new daemon, and with either library."""

import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

from processes import Failure, expect, run, started
from trees import Pair, Tree

CARRIERS = ["ring", "grpc"]
MEMORIES = ["in place", "discrete"]
# Fewer of the same, to save time.
SHORTER = {"CLMUX_TEST_PROCESSES": "4", "CLMUX_TEST_GRAPHS": "5"}
SUITE_SECONDS = 900
SKIPPED = 77
# In the first release it passes only for root: it forgets that a daemon's own user is an administrator.
WATCH_OPTIONS = [] if os.geteuid() == 0 else ["--gtest_filter=-end.by_label_ends_that_jobs_sessions_and_worker_alone"]
# These assert that the library has no SVM, and that it loads gRPC. Their present forms are in `./run test`.
OUTGROWN = ["*.no_slot_of_the_table_is_null_*", "*.a_wrapped_command_sees_only_clmux_*"]


def check_suite(tree: Tree, name: str, carrier: str, *options: str) -> str:
    environment = SHORTER | tree.search | {"CLMUX_TRANSPORT": carrier}
    with started([tree.root / "tests" / name, *options], environment) as suite:
        if status := suite.wait(SUITE_SECONDS):
            report = re.sub(
                r"^\[ RUN .*\n\[ +(OK|SKIPPED) .*\n|^\[-+\].*\n|^\n", "", suite.output(), flags=re.MULTILINE
            )
            log = "\n".join(suite.errors().splitlines()[-20:])
            raise Failure(f"status {status}\n{report}the end of its standard error:\n{log}")
        tree.confirm(suite.loaded, tree.library, tree.daemon)
        counts = re.findall(r"^\[ +(PASSED|SKIPPED) +\] (\d+) test", suite.output(), re.MULTILINE)
    return ", ".join(f"{count} {verdict.lower()}" for verdict, count in counts)


def check_examples(pair: Pair) -> str:
    tree = pair.new
    manual = sorted(tree.root.glob("tests/example_*"))
    commands = [[tree.root / "bin/clmux-hello"], [tree.root / "bin/clmux-demo", "--seconds", "0"]]
    commands += [[example] for example in manual]
    passed = 0
    with tree.serve() as environment:
        for command in commands:
            # They end too soon to be watched.
            found = re.findall(r"libclmux\S* => (.*) \(", run(["ldd", command[0]], tree.search))
            tree.confirm({Path(path).resolve() for path in found}, tree.library)
            image = pair.release.build / "tests/docs" / f"{command[0].name}.cl"
            if not image.exists():
                run(command, environment | tree.search)
            else:
                with started([tree.root / "tests/run_on_board", *command, image], tree.search) as example:
                    if example.wait() == SKIPPED:
                        continue
                    example.finish()
            passed += 1
    return f"{passed} of {len(commands)} ran"


def check_upgrade(pair: Pair, carrier: str, memory: str) -> str:
    """One client has a result on the device and the other a command that waits, while the daemon is replaced."""
    folder = pair.old.new_folder()
    configuration = '[[device]]\nmemory = "discrete"' if memory == "discrete" else ""
    environment = pair.old.environment(folder) | {"CLMUX_TRANSPORT": carrier}
    tests = pair.old.root / "tests"
    with ExitStack() as clients:
        with pair.old.serve(folder, configuration):
            library = clients.enter_context(started([tests / "watched_client", "keep"], environment))
            opencl = clients.enter_context(started([tests / "opencl_test", "--role", "await_user_event"], environment))
            library.await_line("ready")
            opencl.await_line("waiting")
            carriers = {session["transport"] for session in pair.old.ask(environment, "status")["sessions"]}
            expect(carriers, {carrier}, "the set of carriers")
        with pair.mixed.serve(folder, configuration):
            expect(library.finish(), "ready\nright\n", "the library client's output")
            expect(opencl.finish(), "waiting\n2\n", "the OpenCL client's output")
        for client in (library, opencl):
            pair.old.confirm(client.loaded, pair.old.library)
    return "both clients kept their buffers"


def checks(pair: Pair) -> dict[str, Callable[[], str]]:
    found = {
        "released examples, new library": partial(check_examples, pair),
        "watch_test, released library and clmuxctl": partial(
            check_suite, pair.mixed, "watch_test", "ring", *WATCH_OPTIONS
        ),
    }
    every_way = list(product(CARRIERS, MEMORIES))
    for carrier, memory in every_way:
        found[f"upgrade under live clients, {carrier}, {memory}"] = partial(check_upgrade, pair, carrier, memory)
    # The new library's own tests try it every way.
    for age, tree, ways in [("released", pair.mixed, every_way), ("new", pair.new, [every_way[0], every_way[-1]])]:
        for carrier, memory in ways:
            for name, discrete in [
                ("library_test", ["--memory=discrete", "--completion=flag"]),
                # The release does not run its tests of processes on a discrete device either.
                ("opencl_test", ["--discrete", "--gtest_filter=-opencl_process.*"]),
            ]:
                options = discrete if memory == "discrete" else []
                filters = {"": []}
                if name == "library_test":
                    # A crash has programs kept apart for a while, and the later tests expect one worker.
                    filters = {"": ["--gtest_filter=-*wild_store*"], "'s crash": ["--gtest_filter=*wild_store*"]}
                elif age == "new" and memory == "in place":
                    filters = {"": [f"--gtest_filter=-{':'.join(OUTGROWN)}"]}
                for part, chosen in filters.items():
                    found[f"{name}{part}, {age} library, {carrier}, {memory}"] = partial(
                        check_suite, tree, name, carrier, *options, *chosen
                    )
        found[f"fpga_test, {age} library"] = partial(check_suite, tree, "fpga_test", "ring")
    return found
