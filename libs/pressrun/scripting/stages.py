"""A run's Lua stages: its transforms in order, then `<prepare>`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pressrun.definition.model import Code, Transform, Value
from pressrun.runtime.errors import FailedPrecondition
from pressrun.scripting.prepare import run_prepare
from pressrun.scripting.sandbox import place_of
from pressrun.scripting.settings import ScriptSettings
from pressrun.scripting.transform import run_transform
from pressrun.scripting.workspace import RunContext, Workspace
from pressrun.tables.dataset import Dataset

__all__ = ["RunContext", "ScriptResult", "apply_scripts"]


@dataclass(frozen=True)
class ScriptResult:
    datasets: Mapping[str, Dataset]
    """Every dataset. Those that a script made can be read for as long as `scratch` is kept."""
    parameters: Mapping[str, Value]


def apply_scripts(
    transforms: Sequence[Transform],
    prepare: Code | None,
    datasets: Mapping[str, Dataset],
    *,
    parameters: Mapping[str, Value],
    context: RunContext,
    scratch: Path,
    limits: ScriptSettings,
    checkpoint: Callable[[], None],
) -> ScriptResult:
    """Run each script in a process of its own, and block until they are done.

    `checkpoint` is called many times a second. What it raises ends the script and is passed on.
    """
    workspace = Workspace(parameters, context, scratch, limits, checkpoint)
    if transforms or prepare:
        scratch.mkdir(parents=True, exist_ok=True)
    current = dict(datasets)
    for transform in transforms:
        if transform.dataset not in current:
            raise FailedPrecondition(
                "UNKNOWN_DATASET",
                f"{place_of(transform.script, None)}: there is no dataset {transform.dataset} to "
                f"transform. The datasets are {', '.join(current)}.",
            )
        current[transform.dataset] = run_transform(transform, current[transform.dataset], workspace)
    if prepare is None:
        return ScriptResult(current, parameters)
    return ScriptResult(*run_prepare(prepare, current, workspace))
