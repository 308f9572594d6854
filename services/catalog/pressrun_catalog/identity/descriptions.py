"""The free text that says what a role or a token is for."""

from pressrun.definition.limits import enforce
from pressrun_catalog.settings import CatalogSettings


def check_description(text: str, settings: CatalogSettings) -> None:
    what = "The description has more than {} characters"
    enforce(settings, "max_description_characters", len(text), "DESCRIPTION_TOO_LONG", what)
