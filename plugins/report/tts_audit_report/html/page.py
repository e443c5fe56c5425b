"""Template rendering, with autoescaping and a content security policy that blocks all requests."""

import base64
import hashlib
import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from tts_audit.results import format_percent, pluralize, supports_low_fpr
from tts_audit_report.run import format_title


def format_percentage_points(difference: float) -> str:
    return f"{100 * difference:+z.1f}"


def format_number(value: Any, digits: int = 3) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return f"{value:,}" if type(value) is int else str(value)


def format_settings(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} {format_number(value, 6)}" for key, value in values.items())


def format_inline_code(sentence: str) -> Markup:
    """Return `sentence` escaped, with each span in backticks as a `<code>` element."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))


def insert_word_breaks(name: str) -> Markup:
    """Return `name` with `<wbr>` between its parts, as in `paper[aligner=dtw,epochs=8]`."""
    return Markup("<wbr>").join(re.split(r"(?=[\[+])|(?<=,)", name))


FILTERS = {
    "points": format_percentage_points,
    "number": format_number,
    "settings": format_settings,
    "inline_code": format_inline_code,
    "word_breaks": insert_word_breaks,
    "result_title": format_title,
    "percent": format_percent,
    "pluralize": pluralize,
    "decimal": "{:z.2f}".format,
    "score": "{:#.4g}".format,
    "signed": "{:+z.3f}".format,
}


def render_page(template: str, **values: Any) -> str:
    """Return `template` rendered with `values`, with the stylesheet and script inlined."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= FILTERS
    environment.globals["supports_low_fpr"] = supports_low_fpr
    style, script = _read_asset("style.css"), _read_asset("tables.js")
    policy = (
        f"default-src 'none'; style-src {_compute_csp_hash(style)}; "
        f"script-src {_compute_csp_hash(script)}; "
        "img-src data:; media-src data:; base-uri 'none'; form-action 'none'"
    )
    page = environment.get_template(template).render(
        **values, style=style, script=script, policy=Markup(policy)
    )
    return _mask_home_directory(page)


def _mask_home_directory(page: str) -> str:
    """Return `page` with `~` for the home directory, whose name often identifies a person."""
    home = Path.home()
    if not home.name:
        return page
    home_pattern = re.escape(str(escape(home)))
    return re.sub(rf"(?<![\w/+]){home_pattern}(?=[/\\])", "~", page)


def _read_asset(name: str) -> Markup:
    return Markup((files(__package__) / "templates" / name).read_text(encoding="utf-8"))


def _compute_csp_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
