"""A node's own features after a harmonizer of the run. They are worked out at the node, and stay there."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from fedaudit.config.study import SITE
from fedaudit.files import file_name
from fedaudit.harmonizers.fits import Fit, fit_file, person_keys, write_fit
from fedaudit.inputs.feature_tables import FeatureSet, write_features
from fedaudit.inputs.repeats import repeated
from fedaudit.protocol.design import Design
from fedaudit.protocol.site_data import SiteData
from fedaudit.protocol.views import View
from fedaudit.site.remarks import Remark, constant_columns, remarks_on


@dataclass(frozen=True)
class LocalFit:
    """One harmonizer's fit of one feature set, with the parameters of this node's sites."""

    features: str
    harmonizer: str
    fit: Fit
    columns: Sequence[str]
    """The names of the features, in the order of the fit's parameters."""
    fitted_on: dict[str, int]
    """For each site, the number of participants behind its parameters."""
    remarks: Sequence[Remark]
    """What the operator should know of the harmonized values."""


def harmonize_sites(sites: Sequence[SiteData], view: View, harmonizer: str) -> tuple[LocalFit, FeatureSet]:
    """Add these sites' parameters to the pooled fit that ``view`` holds, and apply it to their participants.

    The harmonized features have their columns in the order of the input, and each row's site as a label. A harmonizer
    that keeps a reserve leaves those people out, and with them everyone at a site that is too small to have one.
    """
    features = sites[0].cohort.features[view.features]
    fit = Fit.pooled(view, sites[0].study, features.columns_hash, features.fingerprint)
    raw_view = next(view.lineage())
    input_order = np.argsort(features.order)
    fitted_on: dict[str, int] = {}
    ids: list[str] = []
    row_sites = []
    blocks = []
    columns = sorted(features.columns)
    remarks: list[Remark] = []
    for data in sites:
        site = data.cohort.site
        is_fitted = data.mask(fit.stages[0].fitted_on() or fit.stages[0].rows)
        data.free_memory()  # harmonizing wide features takes several copies of them
        x = data.evaluate(raw_view)
        design = data.design(Design(fit.covariates))
        fitted_on[site] = int(is_fitted.sum())
        if fit.keeps_reserve:
            fit = fit.enrolled_with_reserve(site, x, design, person_keys(site, data.cohort.ids), data.reserved)
            is_written = ~data.reserved & data.reserved.any()
            harmonized = fit.apply(site, x[is_written], design[is_written])
            ids += compress(data.cohort.ids, is_written)
        else:
            fit = fit.enrolled(site, x[is_fitted], design[is_fitted])
            harmonized = fit.apply(site, x, design)
            ids += data.cohort.ids
            remarks += remarks_on(fit, harmonizer, site, columns, x, harmonized, constant_columns(x[is_fitted]))
        row_sites += [site] * len(harmonized)
        blocks.append(harmonized.take(input_order, axis=1))
        del harmonized  # a wide block is large
    # Stacking would copy a single block, and a wide one is large.
    values = np.vstack(blocks) if len(blocks) > 1 else blocks[0]
    local_fit = LocalFit(view.features, harmonizer, fit, columns, fitted_on, remarks)
    return local_fit, FeatureSet(tuple(ids), features.columns, values, labels={SITE: tuple(row_sites)})


def write_harmonized(local_fit: LocalFit, harmonized: FeatureSet, folder: Path) -> None:
    """Write the fit under ``fits/``, and the harmonized features under ``harmonized/``."""
    write_fit(local_fit.fit, fit_file(folder, local_fit.features, local_fit.harmonizer))
    name = file_name(f"{local_fit.features}_{local_fit.harmonizer}.tsv")
    beside = harmonized.labels if repeated(harmonized.ids) else None  # only the site tells those rows apart
    write_features(harmonized, folder / "harmonized" / name, beside)
