"""What an Update method changes: the fields of its mask, or with no mask all that callers set."""

from typing import Any, TypeVar

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message

from pressrun.api.common.v1 import options_pb2
from pressrun.runtime.errors import InvalidArgument

M = TypeVar("M", bound=Message)


def settable_fields(message: Any) -> dict[str, FieldDescriptor]:
    """Those that are not output-only, by name."""
    return {
        field.name: field
        for field in message.DESCRIPTOR.fields
        if not field.GetOptions().Extensions[options_pb2.output_only]
    }


def updated(current: M, given: M, mask: FieldMask | None = None) -> M:
    """A copy of `current` with the masked fields of `given`. Output-only fields never change.

    So `updated(View(), given)` is what a caller may say of a new view.
    """
    settable = list(settable_fields(current))
    paths = list(mask.paths) if mask and mask.paths and mask.paths != ["*"] else settable
    for path in paths:
        if path not in settable:
            raise InvalidArgument(
                "BAD_UPDATE_MASK",
                f"update_mask names {path!r}. It can name: {', '.join(settable)}.",
            )
    result = type(current)()
    result.CopyFrom(current)
    changes = type(given)()
    changes.CopyFrom(given)
    for field in current.DESCRIPTOR.fields:
        (result if field.name in paths else changes).ClearField(field.name)
    result.MergeFrom(changes)
    return result
