"""Write docs/api-reference.md from the protos' comments, or check that it is up to date."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

from pressrun.api.common.v1 import options_pb2

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "api-reference.md"
_INTRODUCTION = """# API reference

Generated from the comments in `protos/` by `make stubs`. [api.md](api.md) has the conventions.
"""
# A comment's place is a path of field numbers in descriptor.proto, and of indexes.
_FILE_MESSAGES, _FILE_SERVICES, _MEMBERS, _NESTED_MESSAGES, _NESTED_ENUMS = 4, 6, 2, 3, 4

Comments = dict[tuple[int, ...], str]


def reference() -> str:
    files = [file for file in _descriptors() if _is_public(file)]
    files.sort(key=lambda file: (not file.service, file.name))
    return _INTRODUCTION + "".join(f"{line}\n" for file in files for line in _file(file))


def _descriptors() -> Any:
    protos = ROOT / "protos"
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "set")
        options = [f"-I{protos}", "--include_source_info", f"--descriptor_set_out={out}"]
        sources = sorted(protos.rglob("*.proto"))
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options, *sources], check=True)
        return FileDescriptorSet.FromString(out.read_bytes()).file


def _is_public(file: Any) -> bool:
    return file.name.endswith("/common.proto") or not all(map(_is_internal, file.service))


def _is_internal(service: Any) -> bool:
    return bool(service.options.Extensions[options_pb2.internal])


def _file(file: Any) -> Iterator[str]:
    comments = {
        tuple(place.path): " ".join(place.leading_comments.split())
        .replace("|", r"\|")
        .replace("*", r"\*")
        for place in file.source_code_info.location
    }
    yield f"\n## {file.name.removeprefix('pressrun/api/')}"
    for number, service in enumerate(file.service):
        if not _is_internal(service):
            yield from _service(file.package, service, comments, (_FILE_SERVICES, number))
    for number, message in enumerate(file.message_type):
        yield from _message(message.name, message, comments, (_FILE_MESSAGES, number))


def _service(package: str, service: Any, comments: Comments, at: tuple[int, ...]) -> Iterator[str]:
    yield f"\n### {service.name}\n\n`{package}.{service.name}`. {comments[at]}".rstrip()
    yield "\n| Method | Returns | Permission | Notes |\n|---|---|---|---|"
    for number, method in enumerate(service.method):
        name = f"`{method.name}`{', given a stream' * method.client_streaming}"
        reply = f"{'stream of ' * method.server_streaming}{_short(method.output_type)}"
        permission = method.options.Extensions[options_pb2.permission]
        yield f"| {name} | {reply} | `{permission}` | {comments[*at, _MEMBERS, number]} |"


def _message(name: str, message: Any, comments: Comments, at: tuple[int, ...]) -> Iterator[str]:
    yield f"\n#### {name}\n\n{comments[at]}".rstrip()
    yield "\n| Field | Type | Notes |\n|---|---|---|" if message.field else "\nNo fields."
    for number, field in enumerate(message.field):
        only = "Output only. " * field.options.Extensions[options_pb2.output_only]
        notes = f"{only}{comments[*at, _MEMBERS, number]}".strip()
        yield f"| `{field.name}` | {_type(field, message)} | {notes} |"
    for number, enum in enumerate(message.enum_type):
        here = (*at, _NESTED_ENUMS, number)
        yield f"\n#### {name}.{enum.name}\n\n{comments[here]}".rstrip()
        yield "\n| Value | Notes |\n|---|---|"
        for index, value in enumerate(enum.value):
            yield f"| `{value.name}` | {comments[*here, _MEMBERS, index]} |"
    for number, inner in enumerate(message.nested_type):
        if not inner.options.map_entry:
            here = (*at, _NESTED_MESSAGES, number)
            yield from _message(f"{name}.{inner.name}", inner, comments, here)


def _type(field: Any, message: Any) -> str:
    for inner in message.nested_type:
        if inner.options.map_entry and field.type_name.endswith(f".{inner.name}"):
            return f"map of {_type(inner.field[1], inner)}"
    scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    return (
        f"{'list of ' * (field.label == field.LABEL_REPEATED)}{_short(field.type_name) or scalar}"
    )


def _short(type_name: str) -> str:
    return ".".join(part for part in type_name.split(".") if part[:1].isupper())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing; fail on drift")
    if not parser.parse_args().check:
        PAGE.write_text(reference(), "utf-8")
    elif PAGE.read_text("utf-8") != reference():
        sys.exit(f"{PAGE.relative_to(ROOT)} differs from the protos. Run `make stubs`.")


if __name__ == "__main__":
    main()
