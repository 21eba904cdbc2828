"""Every figure of a run as a matplotlib Figure. Importing this module imports matplotlib."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from fedaudit.analyses.decoding.maps import map_charts
from fedaudit.analyses.projections.points import Scores
from fedaudit.analyses.registry import analyses_in
from fedaudit.errors import InputError, listing
from fedaudit.plots.charts import style
from fedaudit.plots.standalone import standalone
from fedaudit.report.figures import charts_of, name_of
from fedaudit.results.labels import stamp
from fedaudit.results.schema import Results

_MAPS = "brain maps"
"""They come from no analysis's charts. No analysis can have this name."""


class Gallery:
    """The figures of one run, by the names of their files in the report. Each is drawn anew when it is asked for."""

    def __init__(self, results: Results, people: Scores | None = None) -> None:
        self._results = results
        self._people = people
        self._sources = [*analyses_in(results), _MAPS]
        self._names_from: dict[str, list[str]] = {}
        """For each source that has been drawn, the names of its figures."""

    def names(self) -> list[str]:
        for source in self._sources:
            if source not in self._names_from:
                self._draw(source)
        return [name for source in self._sources for name in self._names_from[source]]

    def figure(self, name: str) -> Figure:
        """Raises ``InputError`` if the run has no figure of that name."""
        # Only drawing tells a source's names. Most of them start with the source's own, so that one is tried first.
        for source in sorted(self._sources, key=lambda source: not str(name).startswith(source)):
            if name in self._names_from.get(source, [name]):
                drawn = self._draw(source)
                if name in drawn:
                    return standalone(drawn[name], stamp(self._results))
        raise InputError(f"There is no figure {name}. This audit has: {listing(self.names(), 60) or 'none'}.")

    def __iter__(self) -> Iterator[tuple[str, Figure]]:
        for source in self._sources:
            for name, figure in self._draw(source).items():
                yield name, standalone(figure, stamp(self._results))

    def _draw(self, source: str) -> dict[str, Figure]:
        with style():
            charts = map_charts(self._results) if source == _MAPS else charts_of(source, self._results, self._people)
            drawn = {name_of(chart): chart.figure for chart in charts}
        self._names_from[source] = list(drawn)
        return drawn
