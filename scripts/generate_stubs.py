"""Generate `libs/pressrun/api` from `protos`, or check that it is up to date."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROTOS = ROOT / "protos"
LIBS = ROOT / "libs"
API = Path("pressrun/api")


def generate(area: str, out: Path) -> None:
    protos = sorted((PROTOS / API / area).rglob("*.proto"))
    with_services = [path for path in protos if "\nservice " in path.read_text("utf-8")]
    _protoc(protos, f"--python_out={out}", f"--mypy_out=quiet:{out}")
    if with_services:
        _protoc(with_services, f"--grpc_python_out={out}", f"--mypy_grpc_out=quiet:{out}")
    for folder in (out / API / area, out / API / area / "v1"):
        (folder / "__init__.py").touch()


def _protoc(protos: list[Path], *outputs: str) -> None:
    # protoc finds the mypy plugins on PATH, and they are installed beside this interpreter.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTOS}", *outputs, *protos]
    if subprocess.run(command, env={**os.environ, "PATH": path}, check=False).returncode:
        sys.exit(1)


def _files(root: Path, area: str) -> dict[Path, bytes]:
    paths = (root / API / area).rglob("*")
    return {p.relative_to(root): p.read_bytes() for p in paths if p.suffix in (".py", ".pyi")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", help="folders of protos/pressrun/api; default: all")
    parser.add_argument("--check", action="store_true", help="change nothing; fail on drift")
    arguments = parser.parse_args()
    every_area = {path.parent.parent.name for path in PROTOS.rglob("*.proto")}
    drifted = []
    for area in arguments.areas or sorted(every_area):
        with tempfile.TemporaryDirectory() as scratch:
            generate(area, Path(scratch))
            wanted = _files(Path(scratch), area)
        present = _files(LIBS, area)
        for name in sorted(wanted.keys() | present.keys()):
            if wanted.get(name) == present.get(name):
                continue
            if arguments.check:
                drifted.append(str(name))
            elif name in wanted:
                (LIBS / name).parent.mkdir(parents=True, exist_ok=True)
                (LIBS / name).write_bytes(wanted[name])
            else:
                (LIBS / name).unlink()
    if drifted:
        sys.exit("These stubs differ from the protos. Run `make stubs`.\n" + "\n".join(drifted))


if __name__ == "__main__":
    main()
