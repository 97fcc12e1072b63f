"""Showing a user's text as text, wherever it goes."""

import re

# Control characters, line separators, changes of direction, and what XML or UTF-8 cannot hold.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """The text on one line, with each character that would drive a terminal or break an SVG spelled out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


class Latex(str):
    r"""A label that is LaTeX, and so is not escaped. In a figure, matplotlib sets what is between dollars.

    Use it as a value of `labels`, as a `label`, or as the name of a result. All other text stays text.

    Examples:
        >>> result = bib.simulate(bib.Stationary([0.5, 0.4]), bib.UCB(), horizon=100, runs=10)
        >>> print(bib.latex_table({bib.Latex("UCB$_1$"): result, "UCB$_2$": result}))
        %...
        UCB$_1$ & ...
        UCB\$\_2\$ & ...
    """

    __slots__ = ()
