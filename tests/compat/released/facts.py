"""An interface or a document as a set of lines, to which a later build may only add."""

from collections.abc import Iterator

from processes import Failure


def require_kept(released: set[str], new: set[str], noun: str) -> str:
    if not released:
        raise Failure(f"found no {noun} in the release")
    if lost := released - new:
        raise Failure("\n".join([f"{len(lost)} of {len(released)} {noun} are gone or changed:", *sorted(lost)]))
    return f"{len(released)} {noun}"


def leaves(value: object, path: str) -> Iterator[tuple[str, object]]:
    """Each scalar of a JSON document, with a path such as `status.sessions[0].id`."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from leaves(member, f"{path}.{key}")
    elif isinstance(value, list):
        for index, member in enumerate(value):
            yield from leaves(member, f"{path}[{index}]")
    else:
        yield path, value


def values_of(document: object, name: str) -> set[str]:
    return {f"{path} = {value!r}" for path, value in leaves(document, name)}
