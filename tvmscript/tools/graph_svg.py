"""A graph as SVG, which needs nothing installed and holds no script."""

from __future__ import annotations

from html import escape

from tvmscript.tools.graph_layout import LINE_HEIGHT, Item, laid_out
from tvmscript.tools.graphs import COLOURS, Box

_MARGIN, _ARROW = 16, 6
_INK, _FAINT = "#1f2328", "#59636e"


def svg(boxes: list[Box]) -> str:
    items = laid_out(boxes)
    left = min(item.x - item.width / 2 for item in items) - _MARGIN
    width = max(item.x + item.width / 2 for item in items) + _MARGIN - left
    height = max(item.y + item.height / 2 for item in items) + 2 * _MARGIN
    frame = f'width="{width:.0f}" height="{height:.0f}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {frame} '
            f'viewBox="{left:.0f} {-_MARGIN} {width:.0f} {height:.0f}" font-size="11" '
            'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" text-anchor="middle">',
            f'<rect x="{left:.0f}" y="{-_MARGIN}" {frame} fill="#ffffff"/>',
            f'<g stroke="{_FAINT}" fill="none">',
            *(path for item in items for path in _edges_into(item)),
            "</g>",
            *(_drawn(item) for item in items if item.lines),
            "</svg>\n",
        ]
    )


def _edges_into(item: Item) -> list[str]:
    """Edges bend only between rows, where nothing is in their way."""
    paths, uppers = [], sorted(item.above, key=lambda upper: upper.x)
    centre = next((at for at, up in enumerate(uppers) if up.x == item.x), (len(uppers) - 1) / 2)
    for at, upper in enumerate(uppers):
        x = item.x + (at - centre) * min(14, item.width / 2 / len(uppers))
        top, bottom = upper.y + upper.row_height / 2, item.y - item.row_height / 2
        end, middle = item.y - item.height / 2, (top + bottom) / 2
        arrow = _ARROW * bool(item.box)
        paths.append(
            f'<path d="M{upper.x:.1f} {upper.y + upper.height / 2:.1f}V{top:.1f}'
            f"C{upper.x:.1f} {middle:.1f} {x:.1f} {middle - arrow:.1f} {x:.1f} {bottom - arrow:.1f}"
            f'V{end:.1f}"/>'
        )
        if arrow:
            paths.append(f'<path d="M{x:.1f} {end:.1f}l-2.5 -{arrow}h5z" fill="{_FAINT}"/>')
    return paths


def _drawn(item: Item) -> str:
    box, parts = item.box, []
    if box is not None:
        corner = item.height / 2 if box.kind == "port" else 4
        parts.append(
            f'<title>{escape(box.variable or box.title)}</title><rect rx="{corner}" '
            f'x="{item.x - item.width / 2:.1f}" y="{item.y - item.height / 2:.1f}" '
            f'width="{item.width:.1f}" height="{item.height:.1f}" '
            f'fill="{COLOURS[box.kind]}" stroke="{_FAINT}"/>'
        )
    for at, line in enumerate(item.lines):
        y = item.y + (at - (len(item.lines) - 1) / 2) * LINE_HEIGHT + 4
        style = f'fill="{_INK}" font-weight="bold"' if box and not at else f'fill="{_FAINT}"'
        parts.append(f'<text x="{item.x:.1f}" y="{y:.1f}" {style}>{escape(line)}</text>')
    return f"<g>{''.join(parts)}</g>"
