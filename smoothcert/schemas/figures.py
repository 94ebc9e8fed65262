"""The types of the figures in an answer. Each says what the figure claims, and so which way a printer may round it."""

from typing import Annotated, Literal, NamedTuple


class FigureClaim(NamedTuple):
    truth_is: Literal["at least", "at most", "exactly", "about"]
    form: Literal["number", "share", "p-value"] = "number"


AtLeast = Annotated[float, FigureClaim("at least")]
"""A certificate, or a bound from below. It is rounded down."""
AtMost = Annotated[float, FigureClaim("at most")]
"""A ceiling, a witness, a bound from above, or what is needed. It is rounded up."""
Exactly = Annotated[float, FigureClaim("exactly")]
"""A setting. It is shown in full."""
About = Annotated[float, FigureClaim("about")]
"""A measurement that bounds nothing."""
PValue = Annotated[float, FigureClaim("at most", "p-value")]

# The same, for what is shown as a percentage.
ShareAtLeast = Annotated[float, FigureClaim("at least", "share")]
ShareAtMost = Annotated[float, FigureClaim("at most", "share")]
ShareExactly = Annotated[float, FigureClaim("exactly", "share")]
ShareAbout = Annotated[float, FigureClaim("about", "share")]
