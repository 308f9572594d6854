"""The gRPC services that reflection lists. Internal ones are never among them."""

import importlib
from collections.abc import Collection
from pathlib import Path

from google.protobuf.descriptor import ServiceDescriptor

from pressrun.api.common.v1 import options_pb2

_API = Path(options_pb2.__file__).parents[2]


def is_internal(service: ServiceDescriptor) -> bool:
    return bool(service.GetOptions().Extensions[options_pb2.internal])


def whole_api() -> list[ServiceDescriptor]:
    modules = [path.relative_to(_API).with_suffix("") for path in _API.glob("*/*/*_pb2.py")]
    files = [importlib.import_module(".".join(("pressrun.api", *m.parts))) for m in modules]
    return [service for file in files for service in file.DESCRIPTOR.services_by_name.values()]


def listed(served: Collection[ServiceDescriptor]) -> list[str]:
    """The catalog lists the other services' too, as it answers for all behind a front door."""
    has_catalog = any(
        service.file.package.startswith("pressrun.api.catalog.") for service in served
    )
    services = whole_api() if has_catalog else served
    return sorted(service.full_name for service in services if not is_internal(service))
