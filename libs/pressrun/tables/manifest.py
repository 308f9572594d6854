"""Making and opening manifests."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from pressrun.api.common.v1.manifest_pb2 import Manifest, ParquetFile
from pressrun.runtime.errors import FailedPrecondition
from pressrun.tables.widening import common_schema

VERSION = 1


def new_manifest(schema: pa.Schema, files: Iterable[ParquetFile]) -> Manifest:
    manifest = Manifest(version=VERSION, schema=schema.serialize().to_pybytes(), files=files)
    manifest.row_count = sum(file.row_count for file in manifest.files)
    return manifest


def schema_of(manifest: Manifest) -> pa.Schema:
    if manifest.version > VERSION:
        raise FailedPrecondition(
            "MANIFEST_TOO_NEW",
            f"These rows were stored in format {manifest.version}, and this Pressrun reads up to "
            f"format {VERSION}. Upgrade every service and worker.",
        )
    return pa.ipc.read_schema(pa.py_buffer(manifest.schema))


def concatenate(parts: Sequence[Manifest]) -> Manifest:
    """The rows of one or more manifests, in order, under one schema."""
    schema = common_schema(schema_of(part) for part in parts)
    return new_manifest(schema, (file for part in parts for file in part.files))
