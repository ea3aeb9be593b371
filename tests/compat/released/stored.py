"""What users stored with a release opens whole: configurations, accounts and program binaries."""

import os
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from string import Template

from facts import require_kept, values_of
from processes import expect, run, started
from releases import HERE
from trees import Pair, Tree


def every_key() -> str:
    return Template((HERE / "every_key.toml").read_text()).substitute(uid=os.getuid(), gid=os.getgid())


def check_samples(pair: Pair) -> str:
    samples = list(pair.release.source.glob("deploy/**/*.toml"))
    # The packaged file shows each key behind one #.
    packaged = (pair.release.source / "deploy/packaging/clmux.toml").read_text()
    samples.append(pair.scratch / "uncommented.toml")
    samples[-1].write_text(re.sub(r"^#(?!#)", "", packaged, flags=re.MULTILINE))
    for sample in samples:
        run([pair.new.daemon, "--config", sample, "--check"])
        run([pair.new.clmuxctl, "check", sample])
    return f"{len(samples)} files"


def settings_of(tree: Tree) -> set[str]:
    """As far as a daemon shows them."""
    with tree.serve(configuration=every_key()) as environment:
        tree.compute(environment)
        device = tree.ask(environment, "devices")["devices"][0]
        return (
            values_of({key: device.get(key) for key in ["in_place", "node", "locations"]}, "device")
            | values_of(tree.ask(environment, "limit"), "node")
            | values_of(tree.ask(environment, "limit", "--user", str(os.getuid())), "user")
        )


def check_every_key(pair: Pair) -> str:
    return require_kept(settings_of(pair.old), settings_of(pair.new), "settings")


def accounts_in(folder: Path, tree: Tree) -> set[str]:
    with tree.serve(folder) as environment:
        accounts = tree.ask(environment, "accounts")["accounts"]
    return {fact for account in accounts for fact in values_of(account, repr(account.get("label")))}


def check_accounts(pair: Pair) -> str:
    folder = pair.old.new_folder()
    # A discrete device, so that the totals of bytes are not zero.
    with pair.old.serve(folder, '[[device]]\nmemory = "discrete"') as environment:
        for label in ["", "job 1", "job 1", "größe"]:
            pair.old.compute(environment | {"CLMUX_DOMAIN": label})
    released = accounts_in(folder, pair.old)
    require_kept(released, accounts_in(folder, pair.new), "values")
    # This has the new daemon write the file itself.
    with pair.new.serve(folder) as environment:
        pair.new.compute(environment | {"CLMUX_DOMAIN": "later"})
    rewritten = accounts_in(folder, pair.new)
    expect("'later'.sessions = 1" in rewritten, True, "whether the new daemon saved its own account")
    return require_kept(released, rewritten, "values")


def check_binaries(pair: Pair) -> str:
    folder = pair.old.new_folder()
    for tree, action in [(pair.old, "save"), (pair.mixed, "load"), (pair.new, "load")]:
        command = [sys.executable, HERE / "saved_programs.py", action, folder]
        with tree.serve() as environment, started(command, environment | {"PYOPENCL_NO_CACHE": "1"}) as program:
            program.await_line("done")
            program.finish()
            tree.confirm(program.loaded, tree.library)
    return f"{len(list(folder.iterdir()))} binaries"


def checks(pair: Pair) -> dict[str, Callable[[], str]]:
    return {
        "sample configurations": partial(check_samples, pair),
        "configuration with every key": partial(check_every_key, pair),
        "accounts.pb": partial(check_accounts, pair),
        "saved program binaries": partial(check_binaries, pair),
    }
