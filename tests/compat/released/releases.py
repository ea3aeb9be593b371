"""Takes the released commits from git, and builds them."""

import filecmp
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from processes import Failure, run

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
TARGETS = ["clmux-hello", "clmux-demo", "docs_examples", "library_test", "opencl_test", "fpga_test", "watch_test"]


@dataclass
class Release:
    commit: str
    source: Path
    build: Path


def extract(commit: str, source: Path) -> None:
    git = ["git", "-C", ROOT]
    try:
        is_shallow = run([*git, "rev-parse", "--is-shallow-repository"]).strip() == "true"
    except Failure as failure:
        raise Failure(f"releases come from git's history: run this in a clone\n{failure}") from None
    if subprocess.run([*git, "cat-file", "-e", commit], check=False).returncode != 0:
        cure = "git fetch --unshallow" if is_shallow else f"git fetch origin {commit}"
        raise Failure(f"this clone lacks the released commit {commit[:7]}: run `{cure}`")
    # Under another name until it is whole, since the next run trusts it.
    draft = source.with_suffix(".partial")
    draft.mkdir(parents=True, exist_ok=True)
    archive = source.with_suffix(".tar")
    run([*git, "archive", "--output", archive, commit])
    run(["tar", "--extract", "--file", archive, "--directory", draft])
    archive.unlink()
    draft.rename(source)


def compile_release(source: Path, build: Path) -> None:
    print(f"compat: building {source}", file=sys.stderr)
    launcher = shutil.which("ccache") or ""
    run(["cmake", "-S", source, "-B", build, "-G", "Ninja", f"-DCMAKE_CXX_COMPILER_LAUNCHER={launcher}"])
    if subprocess.run(["cmake", "--build", build, "--target", *TARGETS], stdout=sys.stderr, check=False).returncode:
        raise Failure(f"the release does not build: see above, or delete {source.parent} to start again")


def source_of(build: Path) -> Path:
    cache = build / "CMakeCache.txt"
    if not cache.exists():
        raise Failure(f"{build} has no CMakeCache.txt: give --built a build folder")
    return Path(re.findall(r"^CMAKE_HOME_DIRECTORY:\w+=(.*)", cache.read_text(), re.MULTILINE)[0])


def is_built_from(build: Path, source: Path) -> bool:
    names = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    same, _, _ = filecmp.cmpfiles(source, source_of(build), names, shallow=False)
    return len(same) == len(names)


def prepare(folder: Path, built: list[Path]) -> list[Release]:
    """Every release, each with one of `built` or else with a build of its own in `folder`."""
    unused = {build.resolve() for build in built}
    own_builds = []
    found = []
    for commit in re.findall(r"^\w+", (HERE / "commits").read_text(), re.MULTILINE):
        source = folder / commit[:7] / "source"
        if not source.exists():
            extract(commit, source)
        if given := next((build for build in unused if is_built_from(build, source)), None):
            unused.remove(given)
            found.append(Release(commit, source_of(given), given))
        else:
            found.append(Release(commit, source, source.with_name("build")))
            own_builds.append(found[-1])
    if unused:
        raise Failure(f"the source of {unused.pop()} is not that of a release: leave --built out")
    for release in own_builds:
        compile_release(release.source, release.build)
    return found
