"""Refusals that every kind of resource words alike."""

from pressrun.definition.limits import enforce
from pressrun.definition.problems import quoted
from pressrun.runtime.errors import AlreadyExists, NotFound
from pressrun_catalog.settings import CatalogSettings


def not_found(kind: str, name: str) -> NotFound:
    return NotFound(
        f"{kind.upper()}_NOT_FOUND",
        f"There is no {kind} {quoted(name)} in this account. Check the spelling, or create it.",
    )


def name_taken(
    kind: str, name: str, remedy: str = "Update it, or choose another name."
) -> AlreadyExists:
    return AlreadyExists(f"{kind.upper()}_EXISTS", f"The {kind} {name} exists already. {remedy}")


def check_description(text: str, settings: CatalogSettings) -> None:
    what = "The description has more than {} characters"
    enforce(settings, "max_description_characters", len(text), "DESCRIPTION_TOO_LONG", what)
