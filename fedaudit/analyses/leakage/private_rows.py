"""The private form of the leakage analysis: how well the private classifiers tell the site."""

from fedaudit.analyses.classifiers.private_rows import model_scores
from fedaudit.analyses.leakage.compute import Leakage, strongest
from fedaudit.analyses.private_form import PrivateSetting
from fedaudit.config.harmonizers import LOCATION, NONE
from fedaudit.config.study import SITE
from fedaudit.federation.federation import Federation
from fedaudit.results.rows import TableRow
from fedaudit.stats.private.scoring import AnyScore


async def leakages(federation: Federation, setting: PrivateSetting) -> list[TableRow]:
    """Each probe's accuracy and that of the strongest, before and after each site's noisy mean is subtracted."""
    all_scores = await model_scores(federation, setting)
    features = setting.ball.view.features
    rows: list[TableRow] = []
    for harmonization in (NONE, LOCATION):
        probes = {}
        for (harmonized_by, target, probe), score in all_scores.items():
            if harmonized_by == harmonization and target == SITE:
                probes[probe] = score
        rows += _rows_with_strongest(federation, features, harmonization, probes)
    return rows


def _rows_with_strongest(
    federation: Federation, features: str, harmonization: str, probes: dict[str, AnyScore]
) -> list[Leakage]:
    def interval_at(row: Leakage, z: float) -> tuple[float, float]:
        return probes[row.probe].mean(balanced=True, z=z).interval

    rows = [_row(federation, features, harmonization, probe, score) for probe, score in probes.items()]
    return [*rows, strongest(rows, interval_at)]


def _row(federation: Federation, features: str, harmonization: str, probe: str, score: AnyScore) -> Leakage:
    accuracy, low, high = score.mean(balanced=True)
    return Leakage(
        features=features,
        harmonization=harmonization,
        protocol="disjoint",
        probe=probe,
        balanced_accuracy=accuracy,
        chance=1 / len(score.sizes),
        balanced_accuracy_low=low,
        balanced_accuracy_high=high,
        n_test=round(score.sizes.sum()),
        labels=list(federation.sites),
        recalls=score.reported_recalls,
        confusion=[],
    )
