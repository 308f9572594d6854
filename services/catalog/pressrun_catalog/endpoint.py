"""What each of the catalog's gRPC services starts from."""

from pressrun.api.common.v1.common_pb2 import Caller
from pressrun.runtime.service import Runtime
from pressrun_catalog.audit.log import Act
from pressrun_catalog.settings import CatalogSettings


class Endpoint:
    def __init__(self, runtime: Runtime[CatalogSettings]) -> None:
        self._runtime = runtime
        self._settings = runtime.settings
        self._read = runtime.database.read
        self._write = runtime.database.write

    def _act(self, caller: Caller) -> Act:
        return Act(caller, self._runtime.clock())
