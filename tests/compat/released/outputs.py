"""Every JSON field that a release's clmuxctl prints is still printed, with its type."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from facts import leaves, require_kept
from processes import run, started
from stored import every_key
from trees import Pair, Tree

TYPES = {bool: "a boolean", int: "a number", float: "a number", str: "text"}


def documents_of(tree: Tree) -> dict[str, Any]:
    """Taken while there is a session with unfinished commands, so that lists have entries."""
    client = tree.root / "tests/watched_client"
    file = tree.new_folder() / "written.json"
    with tree.serve(configuration=every_key()) as environment:
        tree.compute(environment)
        with started([client, "hold_accessor"], environment) as held:
            held.await_line("ready")
            found = {name: tree.ask(environment, name) for name in ["devices", "status", "accounts", "limit", "doctor"]}
            found["top"] = tree.ask(environment, "top", "--interval", "0.05")
            found["why"] = tree.ask(environment, "why", str(held.child.pid))
            held.finish()

        run([tree.clmuxctl, "profile", "--json", "-o", file, "--", client, "known"], environment)
        found["profile"] = json.loads(file.read_text())
        text = run([tree.clmuxctl, "trace", "--json", "--profiled", "-o", file, "--", client, "known"], environment)
        found["trace"] = json.loads(text.removeprefix("right\n"))
        found["trace file"] = json.loads(file.read_text())
        # Each phase has fields of its own.
        for event in found["trace file"]["traceEvents"]:
            found.setdefault(f"trace events of phase {event['ph']}", []).append(event)
    return found


def fields_of(tree: Tree) -> Iterator[str]:
    for name, document in documents_of(tree).items():
        for place, value in leaves(document, name):
            path = re.sub(r"\[\d+\]", "[]", place)
            # A slice has this mark only when the driver gave no times for it.
            if path.endswith(".args.estimated"):
                continue
            if path.endswith(".schema_version"):
                yield f"{path} is {value}"
            yield path if value is None else f"{path} is {TYPES[type(value)]}"


def check_fields(pair: Pair, tree: Tree) -> str:
    return require_kept(set(fields_of(pair.old)), set(fields_of(tree)), "fields")


def checks(pair: Pair) -> dict[str, Callable[[], str]]:
    return {
        "JSON of the new clmuxctl": partial(check_fields, pair, pair.new),
        "JSON of the released clmuxctl, new daemon": partial(check_fields, pair, pair.mixed),
    }
