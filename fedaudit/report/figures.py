"""Figures, drawn from moments. No participant is a point in them."""

import base64
import io
import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fedaudit.analyses.projections import Ellipse
from fedaudit.config.harmonizers import NONE

# Okabe and Ito's palette. Past seven groups, the dashes change.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("-", "--", ":", "-.")
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "fedaudit", "text.parse_math": False, "font.size": 9}


def ellipses(rows: Sequence[Ellipse]) -> str:
    """One feature set by one variable, as a data URI: a row of panels for PCA and one for LDA, at one SD."""
    import matplotlib  # here, so that nodes start without it
    from matplotlib.figure import Figure

    panels: dict[tuple[str, str], list[Ellipse]] = defaultdict(list)
    for row in rows:
        space = "raw" if row.harmonization == NONE else f"after {row.harmonization}"
        panels[row.method, space if row.regressed == NONE else f"without {row.regressed}"].append(row)
    methods, spaces = (list(dict.fromkeys(names)) for names in zip(*panels, strict=True))
    groups = list(dict.fromkeys(row.group for row in rows))
    circle = np.array([np.cos(angles := np.linspace(0, 2 * np.pi, 60)), np.sin(angles)])
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        figure = Figure(figsize=(3 * len(spaces) + 1.8, 5.4), layout="constrained")
        grid, lines = figure.subplots(len(methods), len(spaces), squeeze=False, sharex="row", sharey="row"), {}
        for (method, space), own in panels.items():
            axes = grid[methods.index(method), spaces.index(space)]
            axes.set_title(f"{method.upper()}, {space}", fontsize=10)
            axes.spines[["top", "right"]].set_visible(False)
            for row in own:
                dash, colour = divmod(groups.index(row.group), len(_COLOURS))
                values, vectors = np.linalg.eigh([[row.variance_x, row.covariance], [row.covariance, row.variance_y]])
                x, y = vectors * np.sqrt(np.maximum(values, 0)) @ circle + [[row.x], [row.y]]
                (lines[row.group],) = axes.plot(x, y, _DASHES[dash % len(_DASHES)], color=_COLOURS[colour], lw=1.3)
                axes.plot(row.x, row.y, ".", color=_COLOURS[colour])
        figure.legend(lines.values(), lines, loc="outside right upper", frameon=False, ncols=1 + len(groups) // 26)
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
