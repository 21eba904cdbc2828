"""What an analysis consists of."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from types import MappingProxyType
from typing import Any

from fedaudit.config.study import Study
from fedaudit.disclosure.releases import Entries, Scope
from fedaudit.federation.federation import Federation
from fedaudit.plots.charts import Chart
from fedaudit.results.findings import FindingRule
from fedaudit.results.rows import TableRow
from fedaudit.results.schema import Results


class Analysis(ABC):
    """One question that an audit answers, with all that belongs to it.

    A subclass sets ``title`` and ``tables``, and defines `releases` and `compute`. All else is optional. Only
    `compute` talks to the sites. Findings, figures and sentences are made from the results alone, so that
    ``fedaudit report`` can make them again.

    Attributes
    ----------
    title
        The heading of its section in the report.
    tables
        The classes of the rows that `compute` returns. The report has its section if the first table has rows.
    rules
        The checks that turn its numbers into findings. See `finding_rule`.
    section
        A Jinja template for its section. Without one, the section shows its figures and its tables as they are.
    references
        The sources that `methods` may cite: for each citation as it stands in the text, such as "Anderson 2001",
        the full reference.
    """

    title: str
    tables: Sequence[type[TableRow]]
    rules: Sequence[FindingRule] = ()
    section: str | None = None
    references: Mapping[str, str] = MappingProxyType({})

    @abstractmethod
    def releases(self, scope: Scope) -> Entries:
        """List every query that `compute` may send, with the largest shape of its answer.

        Each site derives this list for itself, and its gate refuses whatever is not on it.

        Parameters
        ----------
        scope
            The study, and the widths of its feature sets. The list must depend on nothing else.
        """

    @abstractmethod
    async def compute(self, federation: Federation) -> Sequence[TableRow]:
        """Ask the sites for statistics, and work out the rows of the tables. This runs at the coordinator.

        It must be deterministic, with randomness from the study's ``seed`` alone, so that a resumed run asks the same
        questions.

        Parameters
        ----------
        federation
            The sites. Whatever is awaited of them at the same time travels in one round.
        """

    def charts(self, results: Results) -> Iterable[Chart]:
        """Draw its figures. Import matplotlib in here, so that a node does not load it when it starts."""
        return ()

    def methods(self, results: Results) -> Iterable[str]:
        """Say what it did in this run, as sentences for the methods paragraph of a manuscript."""
        return ()


class BuiltInAnalysis(Analysis):
    """An analysis that comes with fedaudit. Its section is the file ``section.html`` in its folder."""

    list_version = 1
    """The version of the list of releases that added it. A site that approved an earlier one leaves it out."""

    def __init__(self) -> None:
        folder = type(self).__module__.rpartition(".")[0]
        self.section = files(folder).joinpath("section.html").read_text(encoding="utf-8")

    def suits(self, study: Study) -> bool:
        """Whether it runs in a study that names no analyses."""
        return True

    def section_tables(self) -> Sequence[str]:
        """The report has its section if any of these tables has rows."""
        return [self.tables[0].table]

    def section_values(self, results: Results) -> Mapping[str, Any]:
        """What its section needs besides the names that every section gets."""
        return {}
