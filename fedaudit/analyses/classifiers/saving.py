"""The target's classifiers, kept for use after the run."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import Study
from fedaudit.protocol.replies import FeatureDescription
from fedaudit.protocol.site_data import seeded_projection
from fedaudit.stats.classifiers.models import Classifier
from fedaudit.stats.classifiers.saved import About, SavedClassifiers, digest_of
from fedaudit.stats.pca import Components


@dataclass(frozen=True)
class TrainedClassifiers:
    """Those that were scored on the test rows, or with folds on the first fold."""

    harmonization: str
    components: Components
    models: Mapping[str, Classifier]

    def saved(self, study: Study, described: Mapping[str, FeatureDescription]) -> SavedClassifiers | None:
        """None after a harmonizer that was fitted in a random projection, since no site keeps that fit."""
        harmonized = self.components.columns.parent
        assert harmonized and study.target
        features = described[harmonized.features]
        centre, to_scores, _ = self.components.maps()
        if len(centre) < features.width:
            if self.harmonization != NONE:
                return None
            projection = seeded_projection(study.seed, features.width, len(centre))
            centre = projection @ centre
            to_scores = projection @ to_scores
        about = About(
            features=harmonized.features,
            columns=features.columns,
            fingerprint=dict(features.fingerprint),
            target=study.target,
            levels=study.levels(study.target),
            variables=tuple(study.variables),
            harmonization=self.harmonization,
            fit=digest_of(harmonized.steps()) if harmonized.steps() else None,
        )
        return SavedClassifiers(about, centre, to_scores, self.models)
