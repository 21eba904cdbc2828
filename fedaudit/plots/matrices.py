"""Square tables of shaded cells, such as confusion matrices."""

import math
from collections.abc import Mapping, Sequence

from fedaudit.plots.canvas import MUTED, PALE, SKY, WIDTH, Canvas, Key

_LEGIBLE = 15

Cells = Mapping[tuple[int, int], tuple[float, str]]
"""By row and column, a shade from 0 to 1 and a text. Other cells are blank."""


def matrix_chart(title: str, labels: Sequence[str], matrices: Mapping[str, Cells]) -> Canvas:
    """Classes are numbered, so that long names and many of them fit. Texts are written while cells are legible."""
    canvas, across = Canvas(title), 4 if len(labels) <= 13 else 2
    side = min(WIDTH / across - 36, 46 * len(labels))
    cell, corners = side / len(labels), canvas.grid(len(matrices), across, side + 46)
    small: dict[str, str | float] = {"fill": MUTED, "font_size": 10}
    for (name, cells), (x, y) in zip(matrices.items(), corners, strict=True):
        left, top = x + 22, y + 38
        canvas.text(left, y + 17, name, room=WIDTH / across / 1.25, font_weight="bold")
        for place in range(0, len(labels), math.ceil(_LEGIBLE / cell)):
            middle = (place + 0.5) * cell
            canvas.text(left + middle, top - 4, str(place + 1), room=99, text_anchor="middle", **small)
            canvas.text(left - 4, top + middle + 3.5, str(place + 1), room=99, text_anchor="end", **small)
        for (row, column), (shade, text) in cells.items():
            x, y, font = left + column * cell, top + row * cell, min(12, cell / 2.1)
            canvas.add("rect", x=x, y=y, width=cell, height=cell, fill=SKY, fill_opacity=0.08 + 0.92 * shade)
            if cell >= _LEGIBLE:
                canvas.text(x + cell / 2, y + cell / 2 + font / 3, text, text_anchor="middle", font_size=font)
        canvas.add("rect", x=left, y=top, width=side, height=side, fill="none", stroke=PALE)
    canvas.key([Key(f"{number}: {label}") for number, label in enumerate(labels, 1)])
    return canvas
