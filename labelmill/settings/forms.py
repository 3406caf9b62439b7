"""JSON schemas from which Prefect's forms leave a setting unset.

A form sends every default of null. So does a schedule's, whose parameters then replace those of its deployment.
"""

from typing import Any

from pydantic.json_schema import NoDefault


def suit_a_form(section: dict[str, Any]) -> None:
    """Take out the defaults of null. A switch becomes a choice, because a form shows one that is unset as off."""
    for setting in section["properties"].values():
        if setting.get("default", ...) is None:
            del setting["default"]
        for option in setting.get("anyOf", [setting]):
            if option.get("type") == "boolean":
                option["enum"] = [True, False]


class NoNullDefault:
    """An annotation for a flow's own parameters. Prefect builds their model, so this has to reach its generator."""

    @staticmethod
    def __get_pydantic_json_schema__(schema: Any, handler: Any) -> Any:
        def default_of(field: dict[str, Any]) -> Any:
            return NoDefault if field.get("default") is None else field["default"]

        handler.generate_json_schema.get_default_value = default_of
        return handler(schema)
