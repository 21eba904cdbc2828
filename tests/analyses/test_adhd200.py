"""The real ADHD-200 time series against the pooled answers of scikit-bio, scikit-learn and neuroCombat."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import periodogram

import fedaudit
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.simulate import simulate
from fedaudit.terminal import Terminal
from fedaudit.verdicts.verdict import Outcome, verdicts
from tests.oracles import combat_estimates, pooled_combat, training


def read(path, **options):
    return pd.read_csv(path, sep="\t", dtype={"participant_id": str}, **options)


@pytest.fixture(scope="module")
def audit(shared, tmp_path_factory):
    data, out = shared / "data" / "adhd200", tmp_path_factory.mktemp("adhd200")
    pooled = Pooled(data / "participants.tsv", f"{data}/timeseries/sfnwmrda{{id}}_*.1D.gz")
    return data, out, simulate(pooled, out, Terminal(), in_process=True)


def test_size_and_verdict(audit):
    results = audit[2]
    assert results.n_participants == 767 and results.rounds <= 26
    assert [verdict.outcome for verdict in verdicts(results)] == [Outcome.SITE_OUTWEIGHS] * 2
    caveats = {verdict.features: verdict.caveat for verdict in verdicts(results)}
    assert caveats["fnc"] is None and "rests on a few people" in caveats["alff"]


def test_permanova(audit):
    data, out, _ = audit
    ours = read(out / "tables/permanova.tsv").query("rows == 'all' and adjusted_for == 'none'")
    both = read(data / "expected/permanova.tsv").merge(ours, on=["features", "harmonization", "term"])
    assert len(both) == 4
    np.testing.assert_allclose(both.pseudo_f_y, both.pseudo_f_x, rtol=1e-8)
    np.testing.assert_allclose(both.p_value_y, both.p_value_x, atol=0.002)


def test_classifiers(audit):
    data, out, _ = audit
    keys = ["features", "harmonization", "target", "classifier"]
    both = read(data / "expected/classifiers.tsv").merge(read(out / "tables/classifiers.tsv"), on=keys)
    assert len(both) == 24
    gain = (both.accuracy_y - both.accuracy_x).groupby(both.classifier)
    assert gain.get_group("lda").abs().max() <= 1e-6
    for classifier, on_average, at_worst in (("logistic", 0.015, 0.05), ("rbf", 0.025, 0.08)):
        assert abs(gain.get_group(classifier).mean()) <= on_average
        assert gain.get_group(classifier).min() > -at_worst
    assert set(both.query("trained_on == 'stand-ins'").classifier) == {"logistic", "rbf"}
    assert both.site_only.dropna().unique() == pytest.approx([154 / 231])


def test_confounded_settings_score_far_above_those_within_a_site(audit):
    medians = read(audit[1] / "tables/controlled.tsv").query("harmonization == 'none'").groupby(["setting", "features"])
    accuracy = medians.balanced_accuracy.median()
    assert (accuracy["confounded"] > accuracy["within-site"] + 0.3).all()


def test_harmonized_files(audit):
    data, out, _ = audit
    frame = read(data / "participants.tsv").dropna().reset_index(drop=True)
    features = {"fnc": [], "alff": []}
    for person in frame.itertuples():
        series = np.loadtxt(
            next(data.glob(f"timeseries/*{person.participant_id}_*")), skiprows=1, usecols=range(2, 118)
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            features["fnc"].append(np.nan_to_num(np.corrcoef(series.T)[np.triu_indices(116, 1)]))
        frequencies, power = periodogram(series, 1 / person.tr, axis=0)
        features["alff"].append(
            np.sqrt(power[(frequencies.round(12) >= 0.01) & (frequencies.round(12) <= 0.08)]).mean(axis=0)
        )
    for name, rows in features.items():
        x = np.array(rows)
        ours = pd.concat(read(path, index_col=0) for path in out.glob(f"sites/*/harmonized/{name}_combat.tsv"))
        error = ours.loc[frame.participant_id].to_numpy() - pooled_combat(x, frame, training(frame))
        assert np.abs(error / x.std(axis=0)).max() < 1e-6

        variables = frame[["site", "age", "sex"]]
        transformed = fedaudit.Harmonizer().fit_transform(variables.join(pd.DataFrame(x).add_prefix("f")))
        error = transformed - combat_estimates(x, variables)["data"].T
        assert np.abs(error / x.std(axis=0)).max() < 1e-6
