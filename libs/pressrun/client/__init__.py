"""The Python client. The names exported here are public, and its modules are not."""

from pressrun.client._client import Client
from pressrun.client._runs import Batch, Output, Run, RunFailed, RunState
from pressrun.client._views import RefreshFailed, View
from pressrun.runtime.errors import (
    Aborted,
    AlreadyExists,
    Cancelled,
    DataLoss,
    DeadlineExceeded,
    FailedPrecondition,
    Internal,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    PermissionDenied,
    PressrunError,
    Unauthenticated,
    Unavailable,
)

__all__ = [
    "Aborted",
    "AlreadyExists",
    "Batch",
    "Cancelled",
    "Client",
    "DataLoss",
    "DeadlineExceeded",
    "FailedPrecondition",
    "Internal",
    "InvalidArgument",
    "LimitExceeded",
    "NotFound",
    "Output",
    "PermissionDenied",
    "PressrunError",
    "RefreshFailed",
    "Run",
    "RunFailed",
    "RunState",
    "Unauthenticated",
    "Unavailable",
    "View",
]
