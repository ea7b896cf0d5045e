"""A bar chart, in SVG, of our mat-vec counts beside llama.cpp's."""

import math
from xml.etree import ElementTree

from tools import layout
from tools.cost.facts import CARD_OF_TARGET, PEER_COUNTS, Figures

PATH = layout.ROOT / "docs" / "reference" / "cost.svg"

_TITLE = "Mat-vec instructions for each weight: counted, not timed; fewer is better"
_COLOURS = {"Oldflame": "#d9480f", "llama.cpp, CUDA": "#868e96"}
# In pixels. Each card has a panel, and each weight type a pair of bars in it.
_MARGIN, _TOP, _NAMES, _PANEL, _BAR, _PAIR = 16, 84, 44, 190, 14, 38
_ROOM_FOR_BARS = _PANEL - 44


def _add(parent: ElementTree.Element, tag: str, text: str = "", **values: str | float) -> None:
    names = {name.replace("_", "-"): str(value) for name, value in values.items()}
    ElementTree.SubElement(parent, tag, names).text = text


def svg_of(report: Figures) -> str:
    types = list(next(iter(PEER_COUNTS.values())))
    longest = math.ceil(max(max(counts.values()) for counts in PEER_COUNTS.values()))
    width = 2 * _MARGIN + _NAMES + len(PEER_COUNTS) * _PANEL
    height = _TOP + len(types) * _PAIR + _MARGIN // 2
    svg = ElementTree.Element(
        "svg",
        {"font-family": "sans-serif", "font-size": "12"},
        xmlns="http://www.w3.org/2000/svg",
        width=str(width),
        height=str(height),
    )
    _add(svg, "title", _TITLE)
    _add(svg, "rect", width=width, height=height, fill="white")
    _add(svg, "text", _TITLE, x=_MARGIN, y=24, font_size=14, font_weight="bold")
    for place, (name, colour) in enumerate(_COLOURS.items()):
        _add(svg, "rect", x=_MARGIN + 90 * place, y=36, width=12, height=12, fill=colour)
        _add(svg, "text", name, x=_MARGIN + 90 * place + 17, y=46)
    for row, weight_type in enumerate(types):
        _add(svg, "text", weight_type, x=_MARGIN, y=_TOP + row * _PAIR + _BAR + 4)

    for panel, (target, theirs) in enumerate(PEER_COUNTS.items()):
        x = _MARGIN + _NAMES + panel * _PANEL
        card = CARD_OF_TARGET[target].name.partition(",")[0]
        _add(svg, "text", f"{card} ({target})", x=x, y=_TOP - 10, font_weight="bold")
        for row, weight_type in enumerate(types):
            ours = report["matvec"][target][weight_type]["instructions_per_weight"]
            labels = f"{ours:.2f}", f"{theirs[weight_type]:.1f}"
            for place, (label, colour) in enumerate(zip(labels, _COLOURS.values(), strict=True)):
                y = _TOP + row * _PAIR + place * _BAR
                length = round(float(label) / longest * _ROOM_FOR_BARS)
                _add(svg, "rect", x=x, y=y, width=length, height=_BAR - 1, fill=colour)
                _add(svg, "text", label, x=x + length + 4, y=y + _BAR - 3)
    ElementTree.indent(svg)
    return ElementTree.tostring(svg, encoding="unicode") + "\n"
