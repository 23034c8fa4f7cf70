"""A plan as a picture: for Graphviz, or as SVG that needs no other program."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from neatctl._text import printable

if TYPE_CHECKING:
    from neatctl.pipeline.planner.plan import Step

_FILLS = {"software": "#eef3f8", "device": "#e4f4e4", "external": "#fdf3dc"}
_INK, _COPY = "#222222", "#b3261e"
_COLUMNS = 44
_CHARACTER, _LINE, _PAD, _GAP = 7.3, 16, 10, 36  # Pixels, for a monospace font of 12.


def _lines(step: Step) -> list[tuple[str, str]]:
    """What a stage's box says, each line with its colour."""
    texts = [(step.stage, _INK), (f"on {step.contract.engine} ({step.contract.kind})", _INK)]
    texts += [(str(view), _INK) for view in step.views]
    texts += [(f"{output.spec}: {output.where}", _INK) for output in step.outputs]
    texts += [(str(c), _COPY) for c in step.conversions if c.bytes_copied]
    return [
        (line, colour)
        for text, colour in texts
        for line in textwrap.wrap(printable(text), _COLUMNS, subsequent_indent="  ")
    ]


def dot(steps: Sequence[Step]) -> str:
    out = ["digraph plan {", '  node [shape=box, style="rounded,filled", fontname=monospace];']
    for index, step in enumerate(steps):
        label = "".join(
            f'<font color="{colour}">{html.escape(line)}</font><br align="left"/>'
            for line, colour in _lines(step)
        ).replace("\\", "&#92;&#92;")
        out.append(f'  s{index} [fillcolor="{_FILLS[step.contract.kind]}", label=<{label}>];')
        out += [f"  s{before} -> s{index};" for before in step.after]
    return "\n".join([*out, "}", ""])


def svg(steps: Sequence[Step]) -> str:
    """Each branch has a column, so no edge crosses a box."""
    width = round(_COLUMNS * _CHARACTER) + 2 * _PAD
    bottoms: list[int] = []
    out = []
    for step in steps:
        lines = _lines(step)
        x = _GAP + step.lane * (width + _GAP)
        y = _GAP + max((bottoms[before] for before in step.after), default=0)
        height = len(lines) * _LINE + 2 * _PAD
        bottoms.append(y + height)
        for before in step.after:
            start = _GAP + steps[before].lane * (width + _GAP) + width // 2
            path = f"M{start} {bottoms[before]}V{y - _GAP // 2}H{x + width // 2}V{y}"
            out.append(f'<path d="{path}" fill="none" stroke="{_INK}" marker-end="url(#tip)"/>')
        out.append(
            f'<rect x="{x}" y="{y}" width="{width}" height="{height}" rx="6" '
            f'fill="{_FILLS[step.contract.kind]}" stroke="{_INK}"/>'
        )
        for row, (line, colour) in enumerate(lines):
            weight = "" if row else ' font-weight="bold"'
            at = f'x="{x + _PAD}" y="{y + _PAD + row * _LINE + 12}"'
            out.append(f'<text {at} fill="{colour}"{weight}>{html.escape(line)}</text>')
    size = _GAP + (1 + max(step.lane for step in steps)) * (width + _GAP), max(bottoms) + _GAP
    head = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" '
        'font-family="monospace" font-size="12" xml:space="preserve">'.format(*size),
        '<marker id="tip" markerWidth="8" markerHeight="8" refX="8" refY="4" orient="auto">'
        f'<path d="M0 0L8 4L0 8z" fill="{_INK}"/></marker>',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    return "\n".join([*head, *out, "</svg>", ""]).encode("ascii", "xmlcharrefreplace").decode()
