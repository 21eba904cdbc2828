"""`fedaudit.Harmonizer`: every harmonizer as a scikit-learn transformer."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from fedaudit.config import harmonizers
from fedaudit.config.base import validate
from fedaudit.config.study import Member, Study
from fedaudit.errors import InputError, listing
from fedaudit.estimators.columns import Columns, Rows, UnusableInput, label
from fedaudit.estimators.pooled import FEATURES, fit_pooled_part
from fedaudit.federation.jobs import Degenerate
from fedaudit.harmonizers.fits import Fit
from fedaudit.harmonizers.registry import HARMONIZERS
from fedaudit.protocol.wire import Array

_FEWEST_ROWS = 2
"""A site's variance cannot be estimated from fewer."""
_NOTES_TO_PASS_ON = ("combat_constant_features", "combat_constant_at_sites", "leace_approximate", "pca_approximate")
"""The other notes are about an audit."""


class Harmonizer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Remove site effects from features, as a step of a scikit-learn pipeline.

    It takes a data frame with the site, the variables and the features, and returns the features. It runs the code
    of a consortium's harmonizers on rows that you hold, so no rule of release applies.

    Parameters
    ----------
    method : str, default "combat"
        Or ``"covbat"``, ``"align"``, ``"blend"``, ``"leace"``, or the name of an installed plug-in.
    site : str or int, default "site"
        The column of the batch label. In an array, columns are known by their positions.
    covariates : sequence of str or int, default ("age", "sex")
        The columns whose effects are preserved. Numbers are continuous, and text and the dtype ``category`` are
        categorical. Never name what the pipeline predicts: that would write each row's label into its features.
    nuisance : sequence of str or int, default ()
        The columns whose effects are removed, such as head motion.
    empirical_bayes, mean_only, reference, knots, components
        The keys of a study's harmonizer. To set one that the method would ignore is an error.
    fit_on : optional
        A value of ``y``, such as the label of the controls. Everyone is adjusted by what is learnt from those rows.

    Attributes
    ----------
    sites_ : numpy.ndarray of str
        The sites whose effects `fit` has learnt. One with a single row is not among them.
    n_features_in_ : int
        The number of columns of ``X``, with the site and the variables.
    feature_names_in_ : numpy.ndarray of str
        Their names, if ``X`` had any.

    Warns
    -----
    UserWarning
        If `transform` enrols a site or passes its rows unharmonized, if features are set aside for being constant, or
        if the fit is approximate.

    Notes
    -----
    ``blend`` keeps no reserve here, since a transformer returns every row. So its rows are not fit to be shared.

    Examples
    --------
    Synthetic features, shifted at each of three sites:

    >>> import numpy as np, pandas as pd, fedaudit
    >>> rng = np.random.default_rng(0)
    >>> x = pd.DataFrame(rng.normal(size=(120, 5)) + np.repeat(rng.normal(size=(3, 5)), 40, axis=0)).add_prefix("f")
    >>> x["site"] = np.repeat(["A", "B", "C"], 40)
    >>> x["age"] = rng.uniform(20, 60, 120)
    >>> harmonizer = fedaudit.Harmonizer(covariates=["age"]).set_output(transform="pandas")
    >>> harmonized = harmonizer.fit_transform(x)
    >>> harmonized.columns.tolist()
    ['f0', 'f1', 'f2', 'f3', 'f4']
    >>> bool(harmonized.groupby(x.site).mean().std().max() < 0.1)
    True
    """

    def __init__(
        self,
        method: str = "combat",
        site: Hashable = "site",
        covariates: Sequence[Hashable] | None = ("age", "sex"),
        *,
        nuisance: Sequence[Hashable] | None = (),
        empirical_bayes: str = "parametric",
        mean_only: bool = False,
        reference: Hashable | None = None,
        fit_on: Hashable | None = None,
        knots: Mapping[Hashable, Sequence[float]] | None = None,
        components: int | None = None,
    ) -> None:
        self.method = method
        self.site = site
        self.covariates = covariates
        self.nuisance = nuisance
        self.empirical_bayes = empirical_bayes
        self.mean_only = mean_only
        self.reference = reference
        self.fit_on = fit_on
        self.knots = knots
        self.components = components

    def fit(self, X: pd.DataFrame | ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the pooled model, and the effects of each site in ``X``.

        Parameters
        ----------
        X : pandas.DataFrame or array
            A row for each person. Every column that the parameters do not name is a feature.
        y : array, optional
            It is used only with ``fit_on``.

        Returns
        -------
        Harmonizer
            This one, fitted.

        Raises
        ------
        InputError
            If the input or a parameter cannot be used. It is a ``ValueError`` too.
        """
        frame = self._frame(X, reset=True)
        columns = Columns.of(frame, self.site, [*_names(self.covariates), *_names(self.nuisance)])
        everyone = columns.read(frame)
        rows = _at_large_enough_sites(self._rows_to_learn_from(everyone, y))
        sites = np.unique(rows.sites)
        try:
            study = self._study(columns, sites.tolist())
            fit, notes = fit_pooled_part(study, rows.x, rows.sites, rows.variables)
            for site in study.sites:
                fit = _enrolled(fit, site, rows.where(rows.sites == site))
        except InputError as error:
            raise UnusableInput(str(error)) from None
        except Degenerate as error:
            raise UnusableInput(f"{self.method} cannot be fitted, because {error}.") from None
        for note in notes:
            if note.code in _NOTES_TO_PASS_ON:
                warnings.warn(note.text, stacklevel=2)
        self._columns = columns
        self._too_small = set(everyone.sites.tolist()) - set(study.sites)
        self._fit = fit
        self.sites_ = sites
        return self

    def transform(self, X: pd.DataFrame | ArrayLike) -> Array:
        """Harmonize rows with the columns that `fit` had.

        A row of a known site comes out the same whichever others come with it. A site that `fit` has not seen is
        enrolled from its rows in ``X``, without labels, and with a warning. That is not kept for the next call, so
        give all of such a site's rows at once. ``leace`` is one map for everyone, and enrols nobody.

        Parameters
        ----------
        X : pandas.DataFrame or array
            A row for each person.

        Returns
        -------
        numpy.ndarray
            The features alone. After ``set_output(transform="pandas")`` they are a data frame.
        """
        check_is_fitted(self)
        rows = self._columns.read(self._frame(X, reset=False))
        harmonized = np.empty_like(rows.x)
        for site in np.unique(rows.sites).tolist():
            is_here = rows.sites == site
            harmonized[is_here] = self._harmonized(site, rows.where(is_here))
        return harmonized

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """The names of the columns that `transform` returns.

        Parameters
        ----------
        input_features : array of str, optional
            The names of all columns of ``X``. By default, those that `fit` saw.
        """
        check_is_fitted(self)
        return OneToOneFeatureMixin.get_feature_names_out(self, input_features)[self._columns.features]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "sites_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags

    def _frame(self, X: pd.DataFrame | ArrayLike, reset: bool) -> pd.DataFrame:
        """``X`` as a data frame, after scikit-learn's checks that its columns are those of `fit`."""
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(check_array(X, dtype=None, input_name="X"))
        validate_data(self, frame, reset=reset, skip_check_array=True)
        return frame

    def _rows_to_learn_from(self, everyone: Rows, y: ArrayLike | None) -> Rows:
        if self.fit_on is None:
            return everyone
        if y is None:
            raise UnusableInput(f"fit_on is {self.fit_on!r}, so fit needs y, which says who has that label.")
        check_consistent_length(everyone.x, y)
        is_chosen = np.asarray(y).ravel() == self.fit_on
        if not is_chosen.any():
            raise UnusableInput(f"fit_on is {self.fit_on!r}, and no value of y is that.")
        return everyone.where(is_chosen)

    def _study(self, columns: Columns, sites: Sequence[str]) -> Study:
        """A study with this one harmonizer. It is not validated, since it has no keys and no limits to keep."""
        settings = self._settings()
        covariates = tuple(map(str, _names(self.covariates)))
        if settings.reference is not None and settings.reference not in sites:
            raise InputError(f"The reference {settings.reference!r} is none of the sites: {listing(sites, 20)}.")
        for name in settings.knots:
            if name not in covariates or columns.variables[name].levels:
                raise InputError(f"There are knots for {name!r}, which is no continuous covariate.")
        HARMONIZERS.load(settings.method)
        return Study.model_construct(
            features=(FEATURES,),
            variables=dict(columns.variables),
            covariates=covariates,
            nuisance=tuple(map(str, _names(self.nuisance))),
            harmonizers={settings.method: settings},
            nodes={site: Member.model_construct(sites=(site,), key="") for site in sites},
        )

    def _settings(self) -> harmonizers.Harmonizer:
        keys: dict[str, Any] = {
            "method": self.method,
            "empirical_bayes": self.empirical_bayes,
            "mean_only": self.mean_only,
            "reference": None if self.reference is None else label(self.reference),
            "fit_on": None if self.fit_on is None else label(self.fit_on),
            "knots": {str(name): tuple(knots) for name, knots in (self.knots or {}).items()},
            "components": self.components,
        }
        return validate(harmonizers.Harmonizer, keys, None)

    def _harmonized(self, site: str, rows: Rows) -> Array:
        """The rows of one site, which is enrolled from them if need be."""
        if self._fit.is_one_map or site in self._fit.local:
            return _applied(self._fit, site, rows)

        if self.fit_on is None and len(rows.x) >= _FEWEST_ROWS:
            _warn(
                f"The site {site} was not learnt in fit, so it is enrolled from its {len(rows.x)} rows here, without "
                "labels. If it has more or fewer patients than the other sites, that is removed with its site effect."
            )
            return _applied(_enrolled(self._fit, site, rows), site, rows)

        changes_units = self._fit.keeps_reserve
        if site in self._too_small and not changes_units:
            _warn(f"The site {site} has too few rows to learn from, so its rows pass unharmonized.")
            return rows.x
        need = "its labels, because of fit_on" if self.fit_on is not None else f"{_FEWEST_ROWS} rows or more"
        raise UnusableInput(f"The site {site} was not learnt in fit, and enrolling it here would take {need}.")


def _names(columns: Sequence[Hashable] | None) -> list[Hashable]:
    """A single column may be given without a list around it."""
    if columns is None:
        return []
    return [columns] if isinstance(columns, str | int) else list(columns)


def _at_large_enough_sites(rows: Rows) -> Rows:
    sites, sizes = np.unique(rows.sites, return_counts=True)
    large_enough = sites[sizes >= _FEWEST_ROWS]
    if not len(large_enough):
        raise UnusableInput("No site has more than one sample to learn from. Is site the right column?")
    return rows.where(np.isin(rows.sites, large_enough))


def _warn(text: str) -> None:
    """Warn at the line that called `Harmonizer.transform`, past scikit-learn's wrapper around it."""
    warnings.warn(text, stacklevel=5)


def _applied(fit: Fit, site: str, rows: Rows) -> Array:
    return fit.apply(site, rows.x, fit.design(rows.variables, len(rows.x)))


def _enrolled(fit: Fit, site: str, rows: Rows) -> Fit:
    return fit.enrolled(site, rows.x, fit.design(rows.variables, len(rows.x)))
