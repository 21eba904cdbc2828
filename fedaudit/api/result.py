"""What an audit found, as data frames, figures and files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fedaudit.analyses.projections.points import Scores
from fedaudit.config.study import SITE
from fedaudit.coordinator.run import RunOutput
from fedaudit.errors import InputError, listing
from fedaudit.files import PAGE, RESULTS
from fedaudit.inputs.headers import ID
from fedaudit.inputs.joining import shared_ids
from fedaudit.inputs.participants import Participant
from fedaudit.report.outputs import COORDINATORS, staged, write_outputs, write_report
from fedaudit.report.pages import notebook_display
from fedaudit.report.paper.files import save_manuscript
from fedaudit.report.paper.tables import paper_tables
from fedaudit.report.summary import summary
from fedaudit.results.schema import Results
from fedaudit.simulation.consortium import SITES, Consortium, write_consortium_pages
from fedaudit.simulation.points import scores_at
from fedaudit.verdicts.verdict import verdicts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fedaudit.report.paper.figures import Gallery


@dataclass(frozen=True)
class Simulation:
    """What a run in this process has beyond its results."""

    consortium: Consortium
    output: RunOutput
    people: Sequence[Participant]
    """In the order of the caller's data frame."""

    @cached_property
    def scores(self) -> Scores | None:
        """For the points of the projections."""
        return scores_at(self.consortium.nodes.values())


class Audit:
    """What an audit found.

    `fedaudit.audit` and `fedaudit.load` make one. Printing it gives the verdicts in words, and a notebook shows them.

    Attributes
    ----------
    verdicts : pandas.DataFrame
        The conclusion for each feature set.
    tables : dict of str to pandas.DataFrame
        All the numbers.
    notes : tuple of str
        What was assumed, who sat out, and what was not computed.
    paper_tables : dict of str to pandas.DataFrame
        The main numbers, laid out wide as in a paper.
    figure_names : tuple of str
        What `figure` can draw.

    Notes
    -----
    An audit that was run here keeps every site's rows in memory, for `harmonized`, `save` and the points in figures.
    One that was loaded has the results alone, and so has a copy, such as one that is returned from another process.

    Examples
    --------
    The examples of the attributes and methods go on from this one, whose data are synthetic.

    >>> import numpy as np, pandas as pd, fedaudit
    >>> rng = np.random.default_rng(0)
    >>> people = pd.DataFrame({
    ...     "participant_id": [f"sub-{number:03d}" for number in range(180)],
    ...     "site": np.repeat(["A", "B", "C"], 60),
    ...     "age": rng.uniform(20, 60, 180),
    ...     "sex": rng.choice(["F", "M"], 180),
    ...     "diagnosis": rng.choice(["control", "patient"], 180),
    ... })
    >>> site_shifts = np.repeat(rng.normal(size=(3, 8)), 60, axis=0)
    >>> x = rng.normal(size=(180, 8)) + site_shifts
    >>> result = fedaudit.audit(people, {"model": x}, analyses=["permanova"], study={"synthetic": True})
    >>> "model: Site outweighs diagnosis." in str(result)
    True
    """

    def __init__(self, _results: Results, _remarks: Sequence[str] = (), _simulation: Simulation | None = None) -> None:
        self._results = _results
        self._remarks = _remarks
        self._simulation = _simulation

    def __repr__(self) -> str:
        return summary(self._results)

    def _repr_html_(self) -> str:
        return notebook_display(self._results, self._notes)

    def __getstate__(self) -> dict[str, Any]:
        """The nodes hold private keys, which cannot be copied."""
        return {"_results": self._results, "_notes": self._notes, "_simulation": None}

    @cached_property
    def _notes(self) -> tuple[str, ...]:
        """Those on the harmonized values take harmonizing every row, so they wait until they are asked for."""
        on_harmonized = self._simulation.consortium.notes_on_harmonized() if self._simulation else ()
        return (*self._remarks, *on_harmonized, *self._results.notes)

    @property
    def _scores(self) -> Scores | None:
        return self._simulation.scores if self._simulation else None

    @cached_property
    def _gallery(self) -> "Gallery":
        from fedaudit.report.paper.figures import Gallery  # An audit that draws nothing never imports matplotlib.

        return Gallery(self._results, self._scores)

    @property
    def verdicts(self) -> pd.DataFrame:
        """The conclusion for each feature set.

        Returns
        -------
        pandas.DataFrame
            Indexed by the feature set's name. ``outcome`` is a code for programs, and ``headline`` says the same in
            a sentence. ``details`` and ``alarms`` are lists of sentences.

        Examples
        --------
        >>> result.verdicts.loc["model", "outcome"]
        'site_outweighs'
        """
        rows = []
        for verdict in verdicts(self._results):
            rows.append((verdict.features, str(verdict.outcome), verdict.headline, verdict.details, verdict.alarms))
        columns = ["features", "outcome", "headline", "details", "alarms"]
        return pd.DataFrame(rows, columns=columns).set_index("features")

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables of ``results.json``.

        Returns
        -------
        dict of str to pandas.DataFrame
            By name, such as ``permanova``, ``classifiers`` and ``leakage``. Only analyses that ran have tables.

        Examples
        --------
        The share of the variance that site explains among all participants, before any harmonization:

        >>> permanova = result.tables["permanova"]
        >>> site = permanova.query("term == 'site' and rows == 'all' and adjusted_for == 'none'")
        >>> site.r2.round(2).tolist()
        [0.35]
        """
        return {name: pd.DataFrame(rows) for name, rows in self._results.tables.items()}

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed, how the inputs were read, who took no part, and what was set aside or not computed.

        Returns
        -------
        tuple of str
            Sentences for people. Their wording may change between releases.

        Examples
        --------
        >>> print(result.notes[0])  # doctest: +ELLIPSIS
        Participants: participants has 180 rows...
        """
        return self._notes

    @property
    def paper_tables(self) -> dict[str, pd.DataFrame]:
        """The main tables, laid out wide as a paper prints them, and with every digit.

        Returns
        -------
        dict of str to pandas.DataFrame
            By name, such as ``cohort``, ``permanova`` and ``classifiers``. Only analyses that ran have tables. The
            columns have two levels, a group and a measure, and ``attrs["caption"]`` says what they hold.

        Examples
        --------
        >>> wide = result.paper_tables["permanova"]
        >>> print(round(wide.loc[("model", "none", "all"), ("site", "R² (%)")]))
        35
        """
        return {name: table.to_frame() for name, table in paper_tables(self._results).items()}

    @property
    def figure_names(self) -> tuple[str, ...]:
        """The names that `figure` takes. They are those of the report's files in ``figures``, and of any brain maps.

        Returns
        -------
        tuple of str
            In the order of the report. The first call takes as long as drawing them all.

        Examples
        --------
        >>> "variance" in result.figure_names
        True
        """
        return tuple(self._gallery.names())

    def figure(self, name: str) -> "Figure":
        """Draw one of the report's figures.

        Parameters
        ----------
        name : str
            One of `figure_names`, such as ``"projections_fnc_by_site"``.

        Returns
        -------
        matplotlib.figure.Figure
            A new one, which you may change and save. A notebook shows it if it is a cell's last value, or is given to
            ``display``. pyplot does not manage it. The projections have a point for each person, unless the audit was
            loaded or rehearsed a policy.

        Raises
        ------
        InputError
            If there is no figure of that name. The message lists those that there are.

        Examples
        --------
        >>> figure = result.figure("variance")
        >>> float(figure.get_figwidth())
        10.0
        """
        return self._gallery.figure(name)

    def harmonized(self, features: str, *, harmonizer: str = "combat") -> pd.DataFrame:
        """Everyone's features after a harmonizer that was fitted on the training rows.

        Parameters
        ----------
        features : str
            The name of a feature set.
        harmonizer : str, default "combat"
            The name of one of the study's harmonizers. If the study sets ``final_fit``, a name such as
            ``"combat_final"`` gives the fit on all rows.

        Returns
        -------
        pandas.DataFrame
            Indexed by ``participant_id`` as text, in the participants' order, without those who were left out.
            If sites share ids, it is indexed by ``site`` and ``participant_id``.

        Raises
        ------
        InputError
            If the audit made no such harmonization, or if it was loaded: a results file holds no rows.

        Examples
        --------
        >>> rows = result.harmonized("model")
        >>> rows.shape
        (180, 8)
        >>> rows.index[:2].tolist()
        ['sub-000', 'sub-001']
        """
        if self._simulation is None:
            raise InputError("A results file holds no rows. Each site has its own, in its folder harmonized.")
        parts = []
        made = set()
        for node in self._simulation.consortium.nodes.values():
            run = node.finished
            if run is None or not run.members:
                continue
            for name, views in run.harmonized_views.items():
                made |= {(view.features, name) for view in views}
            wanted = [view for view in run.harmonized_views.get(harmonizer, ()) if view.features == features]
            parts += [rows for _, rows in replace(run, harmonized_views={harmonizer: wanted}).harmonized()]
        if not parts:
            names = listing(sorted("_".join(pair) for pair in made), 20) or "none"
            raise InputError(f"There is no harmonization {harmonizer} of {features}. This audit made: {names}.")

        keys: list[tuple[str, str]] = []
        for part in parts:
            keys += zip(part.labels[SITE], part.ids, strict=True)
        index = pd.MultiIndex.from_tuples(keys, names=[SITE, ID])
        frame = pd.DataFrame(np.vstack([part.values for part in parts]), index, parts[0].columns)
        everyone = [(person.values[SITE], person.id) for person in self._simulation.people]
        held = set(keys)
        frame = frame.loc[[key for key in everyone if key in held]]
        return frame if shared_ids(self._simulation.people) else frame.droplevel(SITE)

    def save(self, folder: str | os.PathLike[str], *, force: bool = False, report: bool = True) -> Path:
        """Write the report, the tables and ``results.json``, as ``fedaudit simulate`` does.

        Parameters
        ----------
        folder : str or path-like
            It is made if need be. Unless the audit was loaded, it also gets the fits and, under ``sites``, each site's
            own files: its ledger, its report and its harmonized rows.
        force : bool, default False
            Replace results that the folder already holds. Other files in it stay.
        report : bool, default True
            Draw the pages, figures and maps. ``fedaudit report FOLDER --force`` can draw the consortium's later.

        Returns
        -------
        pathlib.Path
            The report, or ``results.json`` if ``report`` is false.

        Raises
        ------
        InputError
            If the folder holds results and ``force`` is false, or if it cannot be written.

        Examples
        --------
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = result.save(folder, report=False)
        ...     sorted(entry.name for entry in path.parent.iterdir())
        ['fits', 'results.json', 'sites', 'tables']
        """
        out = Path(folder).expanduser()
        if self._simulation is None:
            names = tuple(name for name in COORDINATORS if name != "fits")
            with staged(out, names, force) as stage:
                write_outputs(self._results, stage, report)
        else:
            with staged(out, (SITES, *COORDINATORS), force) as stage:
                self._simulation.output.write(stage, report=False)
                self._simulation.consortium.write_sites(stage, report)
                if report:
                    write_report(self._results, stage, self._scores)
                    write_consortium_pages(self._results, stage)
        return out / (PAGE if report else RESULTS)

    def save_manuscript(self, folder: str | os.PathLike[str], *, force: bool = False) -> Path:
        """Write every figure as PDF and PNG, and the `paper_tables` as LaTeX and CSV.

        Parameters
        ----------
        folder : str or path-like
            It is made if need be, and gets ``figures``, ``tables``, and the document ``tables.tex``, which shows those.
        force : bool, default False
            Replace files of the same names. Other files stay.

        Returns
        -------
        pathlib.Path
            The folder.

        Raises
        ------
        InputError
            If the folder holds such files and ``force`` is false, if it is a run's own, or if it cannot be written.

        Examples
        --------
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = result.save_manuscript(folder)
        ...     sorted(entry.name for entry in path.glob("*/variance.p*"))
        ['variance.pdf', 'variance.png']
        """
        out = Path(folder).expanduser()
        save_manuscript(self._results, out, self._scores, force=force)
        return out
