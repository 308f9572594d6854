"""A declared parameter as the API describes it."""

from pressrun.api.catalog.v1.report_pb2 import Parameter
from pressrun.api.common.v1.common_pb2 import ParameterValue
from pressrun.definition import model
from pressrun.definition.parameters import parameter_texts


def parameter_message(declared: model.Parameter) -> Parameter:
    has_default = declared.default is not None
    return Parameter(
        name=declared.name,
        type=Parameter.Type.Value(f"TYPE_{declared.type.value}"),
        list=declared.is_list,
        required=declared.required,
        default=ParameterValue(values=parameter_texts(declared.default)) if has_default else None,
        label=declared.label or "",
    )
