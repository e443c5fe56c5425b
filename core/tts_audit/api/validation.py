"""Turns pydantic's validation errors into messages about a config's keys."""

import re
from collections.abc import Iterable

from pydantic import ValidationError
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

VALIDATION_MESSAGES = {
    "missing": "is required",
    "null_value": "has no value; give one, or remove the line",
    "path_type": "must be one path",
    "string_type": "must be one piece of text",
    **dict.fromkeys(["int_parsing", "int_type", "int_from_float"], "must be a whole number"),
    **dict.fromkeys(["float_parsing", "float_type", "finite_number"], "must be a number"),
    **dict.fromkeys(["bool_parsing", "bool_type"], "must be true or false"),
    **dict.fromkeys(["list_type", "tuple_type"], "must be a list, such as [1, 2]"),
    **dict.fromkeys(["model_type", "dict_type"], "must be a mapping, such as {key: value}"),
    "too_short": "must not be empty",
}
"""By error type, where pydantic's own message names Python's types."""
UNION_MEMBER = re.compile(r"\[|^constrained-")
"""A part of an error's location that names a member of a union, and no key."""


def combine_errors(errors: Iterable[ErrorDetails]) -> ValidationError:
    """Return one exception for the distinct `errors`, without the input values."""
    distinct = dict.fromkeys((error["type"], error["loc"], error["msg"]) for error in errors)
    details: list[InitErrorDetails] = [
        {"type": PydanticCustomError(code, "{text}", {"text": text}), "loc": location, "input": ...}
        for code, location, text in distinct
    ]
    return ValidationError.from_exception_data("options", details)


def format_validation_errors(error: ValidationError, root_key: str = "") -> list[str]:
    """Return a message for each error, with its key. Values are omitted, as one may be a secret."""
    messages = []
    for details in error.errors():
        parts = [part for part in details["loc"] if not UNION_MEMBER.search(str(part))]
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts)
        key = (root_key + path).lstrip(".")
        default = re.sub(r"^\w+ should", "must", details["msg"].removeprefix("Value error, "))
        message = VALIDATION_MESSAGES.get(details["type"], default)
        messages.append(f"{key}: {message}" if key else message)
    return messages
