"""Renders the report and the model card. The Models page shares the settings and the filters."""

import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mlcore.evaluation import wording
from mlcore.report import standing, views

if TYPE_CHECKING:
    import jinja2


def render(template: str, **values: Any) -> str:
    return template_environment(Path(__file__).with_name("templates")).get_template(template).render(values)


@functools.cache
def template_environment(folder: Path) -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        # Compiling the templates takes longer than rendering them, and an unchanged rerun waits for it.
        optimized=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": wording.figure,
        "thousands": "{:,}".format,
        "share": "{:.1%}".format,
        "moment": wording.moment,
        "prose": _prose,
        "acceptance": standing.described_acceptance,
    }
    environment.globals |= {"views": views, "wording": wording, "STATUSES": standing.STATUSES}
    return environment


def _prose(text: str) -> str:
    """A message as HTML. Messages are written for a terminal, with backticks around commands and settings."""
    from markupsafe import Markup, escape

    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))
