"""Validation and masking of URLs and API keys. A config holds variable names, never secrets."""

import os
import re
from typing import Annotated
from urllib.parse import parse_qsl, quote, urlsplit

from pydantic import AfterValidator, PlainSerializer

VARIABLE_PATTERN = re.compile(r"\$\{(\w+)\}")
KEY_LIKE_SEGMENT = re.compile(r"(?<=/)(?![^/]*\$\{)(?=[^/]*\d)[^/]{16,}|(?<=/)[^/$]{24,}")


def read_secret(variable: str) -> str:
    """Return the value of the environment variable `variable`.

    Error messages omit `variable`, because the user may have passed the key itself as the name.
    """
    value = os.environ.get(variable, "").strip()
    if not value:
        raise ValueError(
            "names an environment variable that is not set; export the key in a variable, and "
            "give that variable's name, never the key"
        )
    if not (value.isascii() and value.isprintable()):
        raise ValueError(
            "names an environment variable that contains a line break or a non-ASCII "
            "character; copy the key again"
        )
    return value


def expand_variables(url: str) -> str:
    """Return `url` with each `${VARIABLE}` substituted. The result must never be logged."""
    return VARIABLE_PATTERN.sub(lambda match: quote(read_secret(match[1]), safe=""), url)


def get_origin(url: str) -> str:
    """Return the scheme, host and port of `url`, which are safe to include in messages."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _mask_keys(url: str) -> str:
    """Return `url` with `***` for each path segment that resembles an API key."""
    parts = urlsplit(url)
    return parts._replace(path=KEY_LIKE_SEGMENT.sub("***", parts.path)).geturl()


def _validate_url(url: str) -> str:
    """Return `url` normalized. Raise `ValueError` if it is malformed or contains a credential."""
    url = url.strip()
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        has_valid_scheme_and_port = parts.scheme in ("http", "https") and parts.port != 0
    except ValueError:
        has_valid_scheme_and_port = False
    if not (has_valid_scheme_and_port and re.fullmatch(r"[\w.:-]+", host) and url.isprintable()):
        raise ValueError("must look like http://127.0.0.1:8091 or https://tts.example.com")
    credentials = [value or name for name, value in parse_qsl(parts.query, keep_blank_values=True)]
    if login := parts.password or parts.username:
        credentials.append(login)
    if not all(VARIABLE_PATTERN.fullmatch(value) for value in credentials):
        raise ValueError(
            "contains a password or a query value, which could be an API key; export it in an "
            "environment variable and substitute ${VARIABLE} for it, or use `key_env`"
        )
    url = parts._replace(path=parts.path.rstrip("/"), fragment="").geturl()
    expand_variables(url)  # Raises if a variable is not set.
    return url


def _validate_key_variable(variable: str) -> str:
    """Return `variable`. Raise `ValueError` unless it is set to a valid header value."""
    read_secret(variable)
    return variable


Url = Annotated[str, AfterValidator(_validate_url), PlainSerializer(_mask_keys)]
KeyVariable = Annotated[str, AfterValidator(_validate_key_variable)]
