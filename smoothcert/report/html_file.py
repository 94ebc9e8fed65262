"""A report as one HTML file, with no script and nothing to fetch."""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import Any
from xml.etree import ElementTree

from smoothcert import __version__
from smoothcert.report.document import CLAIMS, Figure, Report
from smoothcert.report.style import look_of
from smoothcert.results.wording import printable

SHOWN_ROWS = 40
_LONG_FRACTION = re.compile(r"(\.\d\d)\d+")


@cache
def style_sheet() -> str:
    return files("smoothcert.report").joinpath("templates/report.css").read_text(encoding="utf-8")


def style_hash() -> str:
    """The source in a Content-Security-Policy that admits the style sheet, and no other inline style."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(style_sheet().encode()).digest()).decode()}'"


def policy() -> str:
    return f"default-src 'none'; style-src {style_hash()}; img-src data:; base-uri 'none'; form-action 'none'"


def to_html(report: Report) -> str:
    return str(_template().render(report=report))


@cache
def _template() -> Any:
    import jinja2
    from markupsafe import Markup

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("smoothcert.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {
        "svg": lambda figure: Markup(_inline_svg(figure)),
        "base64": lambda data: base64.b64encode(data).decode(),
        "look": look_of,
        "kind": lambda block: type(block).__name__.lower(),
    }
    known = {"claims": CLAIMS, "shown_rows": SHOWN_ROWS, "version": __version__}
    return environment.get_template("report.html", globals=known | {"css": Markup(style_sheet()), "policy": policy()})


def _inline_svg(figure: Figure) -> str:
    """Styles become attributes, which the policy allows and the style sheet can recolour."""
    from smoothcert.report.drawing import draw

    root = ElementTree.fromstring(draw(figure, "svg", on_page=True))
    for element in list(root.iter()):
        element.tag = element.tag.rpartition("}")[2]
        element[:] = [child for child in element if not child.tag.endswith(("}style", "}metadata"))]
        attributes = {name.rpartition("}")[2]: value for name, value in element.items()}
        styles = (style.partition(":") for style in attributes.pop("style", "").split(";") if style.strip())
        attributes |= {name.strip(): value.strip() for name, _, value in styles}
        attributes.pop("font-family", None)
        if element.tag == "g":
            attributes.pop("id", None)
        if "d" in attributes:
            attributes["d"] = " ".join(_LONG_FRACTION.sub(r"\1", attributes["d"]).split())
        element.attrib, element.tail = attributes, None
    root.attrib = {"viewBox": root.attrib["viewBox"], "class": "plot", "role": "img", "aria-label": figure.title}
    return ElementTree.tostring(root, encoding="unicode")
