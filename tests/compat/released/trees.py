"""Mixes the parts of a release and of the new build, in trees that have a build's shape."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from processes import Environment, Failure, expect, loaded_by, run, serving
from releases import Release

LIBRARY_PATH = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if folder]


class Tree:
    """The release's programs, the library, ICD and clmuxctl of one build, and the daemon of another.

    Programs find each other from their own real paths. So what must find this tree's parts is copied, and the
    parts are links, which leave no doubt about whose file a process has loaded.
    """

    def __init__(self, root: Path, programs: Path, clients: Path, daemon: Path) -> None:
        self.root = root
        self.library = (clients / "lib/libclmux.so").resolve()
        self.daemon = daemon / "bin/clmuxd"
        self.parts = {self.library, clients / "lib/libclmux-icd.so", self.daemon, daemon / "libexec/clmux/clmux-worker"}
        self.clmuxctl = root / "bin/clmuxctl"
        # For the programs that were linked with the full path of their own library.
        self.search = {"LD_LIBRARY_PATH": os.pathsep.join([str(root / "lib"), *LIBRARY_PATH])}

        for folder in ["bin", "libexec/clmux", "tests"]:
            (root / folder).mkdir(parents=True)
        (root / "lib").symlink_to(clients / "lib")
        for name in ["bin/clmuxd", "libexec/clmux/clmux-worker"]:
            (root / name).symlink_to(daemon / name)
        for name in ["bin/clmuxctl", "libexec/clmux/clmux-probe"]:
            shutil.copy(clients / name, root / name)
        for path in clients.glob("libexec/clmux/signal-witness"):
            shutil.copy(path, root / "libexec/clmux")
        for path in [*programs.glob("bin/clmux-*"), *programs.glob("tests/*")]:
            if path.is_file():
                shutil.copy(path, root / path.relative_to(programs))

    def confirm(self, loaded: set[Path], *needed: Path) -> None:
        """Fails unless processes have loaded all of `needed`, and no part of another tree."""
        if not set(needed) <= loaded <= self.parts:
            wrong = [f"loaded {path}" for path in loaded - self.parts]
            wrong += [f"did not load {path}" for path in set(needed) - loaded]
            raise Failure("the wrong files were tested: it " + ", and ".join(wrong))

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.root))

    def environment(self, folder: Path) -> Environment:
        """For the clients of a daemon that serves in `folder`."""
        icd = str(self.root / "lib/libclmux-icd.so")
        return {"CLMUX_DIR": str(folder / "sockets"), "OCL_ICD_VENDORS": icd, "OCL_ICD_FILENAMES": icd}

    @contextmanager
    def serve(self, folder: Path | None = None, configuration: str = "") -> Iterator[Environment]:
        """Runs its daemon, whose sockets and state are in `folder`. Gives the clients' environment."""
        folder = folder or self.new_folder()
        file = folder / "clmux.toml"
        file.write_text(configuration)
        options = ["--dir", folder / "sockets", "--state-dir", folder / "state", "--config", file]
        with serving([self.root / "bin/clmuxd", *options]) as daemon:
            yield self.environment(folder)
            self.confirm(loaded_by(daemon.child.pid), self.daemon)

    def ask(self, environment: Environment, command: str, *arguments: str | Path) -> Any:
        """What a command of clmuxctl prints as JSON."""
        text = run([self.clmuxctl, command, "--json", *arguments], environment)
        try:
            return json.loads(text)
        except ValueError:
            raise Failure(f"`clmuxctl {command} --json` printed no JSON:\n{text}") from None

    def compute(self, environment: Environment) -> None:
        expect(run([self.root / "tests/watched_client", "known"], environment), "right\n", "the client's verdict")


class Pair:
    """A release and the new build."""

    def __init__(self, release: Release, build: Path, scratch: Path) -> None:
        self.release = release
        self.build = build
        self.scratch = scratch
        self.old = Tree(scratch / "old", release.build, clients=release.build, daemon=release.build)
        self.mixed = Tree(scratch / "mixed", release.build, clients=release.build, daemon=build)
        self.new = Tree(scratch / "new", release.build, clients=build, daemon=build)
