"""What a release declares is still there: symbols, flags, the protocol and the headers."""

import json
import re
import shlex
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from facts import require_kept
from google.protobuf import descriptor_pb2
from processes import Failure, run
from releases import ROOT
from trees import Pair

# The library's tests use far more of the headers than the examples do.
USERS_OF_HEADERS = re.compile(r"client/examples/|tests/docs/CMakeFiles/example_|tests/integration/(library|fpga)/")


def symbols_of(build: Path) -> Iterator[str]:
    for name in ["libclmux.so", "libclmux-icd.so"]:
        library = build / "lib" / name
        yield from re.findall(r"soname: .*", run(["readelf", "--dynamic", library], {"LC_ALL": "C"}))
        for line in run(["nm", "--dynamic", "--defined-only", "--portability", library]).splitlines():
            yield f"{name}: {line.split()[0]}"


def check_symbols(pair: Pair) -> str:
    return require_kept(set(symbols_of(pair.release.build)), set(symbols_of(pair.build)), "symbols")


def flags_of(program: Path, *command: str) -> Iterator[str]:
    text = run([program, *command, "--help"])
    name = " ".join([program.name, *command])
    yield name
    for spellings, value, choices in re.findall(r"^  (-\S+)( [A-Z]+\b)?(?::\{(.*?)\})?", text, re.MULTILINE):
        for flag in spellings.split(","):
            yield f"{name} {flag}{' VALUE' if value else ''}"
            yield from (f"{name} {flag} {choice}" for choice in choices.split(",") if choice)
    if "\nPositionals:" in text:
        yield f"{name} ARGUMENT"
    for subcommand in re.findall(r"^  (\w\S*)", text.partition("\nSubcommands:")[2], re.MULTILINE):
        yield from flags_of(program, *command, subcommand)


def check_flags(pair: Pair) -> str:
    released, new = (
        {*flags_of(build / "bin/clmuxd"), *flags_of(build / "bin/clmuxctl")}
        for build in (pair.release.build, pair.build)
    )
    return require_kept(released, new, "commands and flags")


def describe_enum(enum: descriptor_pb2.EnumDescriptorProto, scope: str) -> Iterator[str]:
    for value in enum.value:
        yield f"{scope}.{enum.name}: {value.name} = {value.number}"


def describe_message(message: descriptor_pb2.DescriptorProto, scope: str) -> Iterator[str]:
    name = f"{scope}.{message.name}"
    yield name
    for field in message.field:
        kind = field.type_name or field.Type.Name(field.type)
        oneof = f", in {message.oneof_decl[field.oneof_index].name}" if field.HasField("oneof_index") else ""
        label = field.Label.Name(field.label)
        yield f"{name}: {label} {kind} {field.name} = {field.number}, {field.json_name} in JSON{oneof}"
    for enum in message.enum_type:
        yield from describe_enum(enum, name)
    for nested in message.nested_type:
        yield from describe_message(nested, name)


def protocol_of(source: Path, output: Path) -> Iterator[str]:
    """Each line names its file too, since programs import those by name."""
    folder = source / "proto"
    run(["protoc", f"--proto_path={folder}", f"--descriptor_set_out={output}", *folder.glob("clmux/v1/*.proto")])
    for file in descriptor_pb2.FileDescriptorSet.FromString(output.read_bytes()).file:
        scope = f"{file.name}: {file.package}"
        for enum in file.enum_type:
            yield from describe_enum(enum, scope)
        for message in file.message_type:
            yield from describe_message(message, scope)
        for service in file.service:
            for rpc in service.method:
                request = "stream " * rpc.client_streaming + rpc.input_type
                reply = "stream " * rpc.server_streaming + rpc.output_type
                yield f"{scope}.{service.name}: rpc {rpc.name}({request}) returns ({reply})"


def check_protocol(pair: Pair) -> str:
    released, new = (set(protocol_of(source, pair.scratch / "protocol.pb")) for source in (pair.release.source, ROOT))
    return require_kept(released, new, "messages, fields, values and RPCs")


def headers_of(source: Path) -> set[str]:
    folder = source / "client/include"
    return {str(path.relative_to(folder)) for path in folder.glob("clmux/*.hpp")}


def check_headers(pair: Pair) -> str:
    """Repeats the release's own compiler commands, with the new headers in the place of its own."""
    kept = require_kept(headers_of(pair.release.source), headers_of(ROOT), "headers")
    released_headers = f"-I{pair.release.source}/client/include"
    count = 0
    for entry in json.loads((pair.release.build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        at = words.index("-o")
        if released_headers in words and USERS_OF_HEADERS.match(words[at + 1]):
            words[at : at + 2] = ["-fsyntax-only", "-w", "-fmax-errors=3"]
            words[words.index(released_headers)] = f"-I{ROOT}/client/include"
            run(words)
            count += 1
    if count == 0:
        raise Failure(f"no example in the release's compile_commands.json has {released_headers}")
    return f"{kept}, {count} translation units"


def checks(pair: Pair) -> dict[str, Callable[[], str]]:
    return {
        "exported symbols": partial(check_symbols, pair),
        "command lines": partial(check_flags, pair),
        "protocol": partial(check_protocol, pair),
        "released sources, new headers": partial(check_headers, pair),
    }
