"""The kinds of resource that YAML describes, and their standard methods."""

import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import grpc

from pressrun.client import paged


@dataclass(frozen=True)
class Kind:
    """The API names its messages and methods by one pattern, so one class serves every kind."""

    name: str
    service: str

    def new(self) -> Any:
        return getattr(self._module("pb2"), self.name)()

    def get(self, channel: grpc.Channel, name: str) -> Any:
        return self.call(channel, f"Get{self.name}", name=name)

    def update(self, channel: grpc.Channel, resource: Any, **options: Any) -> Any:
        return self.call(channel, f"Update{self.name}", **{self.name.lower(): resource}, **options)

    def list(self, channel: grpc.Channel, **filters: Any) -> Iterator[Any]:
        method, request = self._method(channel, f"List{self.name}s")
        return paged(method, request(**filters))

    def call(self, channel: grpc.Channel, method_name: str, **fields: Any) -> Any:
        method, request = self._method(channel, method_name)
        return method(request(**fields))

    def _method(self, channel: grpc.Channel, name: str) -> tuple[Any, Any]:
        stub = getattr(self._module("pb2_grpc"), f"{self.name}ServiceStub")(channel)
        return getattr(stub, name), getattr(self._module("pb2"), f"{name}Request")

    def _module(self, suffix: str) -> ModuleType:
        return importlib.import_module(
            f"pressrun.api.{self.service}.v1.{self.name.lower()}_{suffix}"
        )


SCHEDULE = Kind("Schedule", "scheduler")

# In the order in which they are applied: each may name those before it.
KINDS = (
    Kind("Role", "catalog"),
    Kind("Principal", "catalog"),
    Kind("Connection", "catalog"),
    Kind("Folder", "renderer"),
    Kind("Recipient", "delivery"),
    Kind("View", "refresher"),
    SCHEDULE,
)
