"""Figures drawn with matplotlib. This package knows nothing of results.

`charts`, `svg` and `theme` can be imported anywhere. The other modules import matplotlib, so only the modules that
draw import them at their top: those whose names end in ``figures``.
"""
