"""A template and its blocks, as the bytes of a page."""

from typing import Any

import jinja2
import numpy as np

from sweep.common.version import __version__
from sweep.views.html.blocks import TABLE_WIDTHS
from sweep.views.html.chart import drawing

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("sweep.views.html", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **fields: Any) -> bytes:
    """`template` extends base.html.jinja, which takes a `kind`, a `title`, `sections` and `settings`."""
    with drawing() as canvas, np.errstate(all="ignore"):
        page = _TEMPLATES.get_template(template).render(
            fields, svg=canvas.svg, table_widths=TABLE_WIDTHS, version=__version__
        )
    # A title made from a file's name may hold bytes that are no text.
    return page.encode(errors="replace")
