"""A study's nuisance is taken out of the harmonized rows, and its covariates stay."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from fedaudit.config.site import Data
from fedaudit.errors import InputError
from fedaudit.harmonizers.fits import person_keys, read_fit
from fedaudit.site.harmonize import apply_fit
from tests.consortium import column_names, consortium, embeddings, one, people
from tests.oracles import combat_estimates, pooled_permanova, training

OPEN = {"allow_full_width": True}
METHODS = ("combat", "covbat", "align", "leace", "blend")


def moving(seed, sizes=(80, 90, 100)):
    rng = np.random.default_rng(seed)
    frame = people(rng, sizes)
    frame["fd"] = 0.1 * pd.factorize(frame.site)[0] + rng.uniform(0.05, 0.45, len(frame))
    return frame, embeddings(rng, frame, width=8) + 10 * np.outer(frame.fd, rng.normal(size=8))


def regression(frame, x):
    design = pd.get_dummies(frame[["site", "age", "sex", "fd"]], drop_first=True, dtype=float)
    fits = [sm.OLS(column, sm.add_constant(design)).fit() for column in x.T]
    return pd.DataFrame([fit.params for fit in fits]), pd.DataFrame([fit.tvalues for fit in fits])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    frame, x = moving(0)
    harmonizers = {name: {"method": name} for name in METHODS}
    settings = {"nuisance": ["fd"], "harmonizers": harmonizers, "final_fit": True, "components": 4}
    members = consortium(tmp_path_factory.mktemp("run"), frame, x, policy=OPEN, analyses=["permanova"], **settings)
    return frame, x, members, members.run()


def written(members, name):
    files = [pd.read_csv(path, sep="\t") for path in members.out.glob(f"*/harmonized/x_{name}.tsv")]
    return pd.concat(files).set_index("participant_id")


def test_combat_is_neurocombat_less_the_effect_of_motion(run):
    frame, x, members, _ = run
    for name, rows in (("combat_final", frame.index), ("combat", frame.index[training(frame)])):
        fitted = frame.loc[rows]
        kept = combat_estimates(x[rows], fitted[["site", "age", "sex", "fd"]])["data"].T
        expected = kept - np.outer(fitted.fd - fitted.fd.mean(), regression(fitted, x[rows])[0].fd)
        assert np.abs((members.harmonized(fitted, f"x_{name}") - expected) / x.std(axis=0)).max() < 1e-6


@pytest.mark.parametrize("method", METHODS)
def test_every_method_removes_motion_and_keeps_age(run, method):
    frame, x, members, _ = run
    rows = written(members, f"{method}_final")
    _, before = regression(frame, x)
    _, after = regression(frame.set_index("participant_id").loc[rows.index].reset_index(), rows.to_numpy())
    assert np.abs(before.fd).max() > 10
    assert np.abs(after.fd).max() < 2
    assert np.square(after.age).sum() > 0.4 * np.square(before.age).sum()


def test_leace_leaves_no_effect_of_motion_or_of_site(run):
    frame, _, members, _ = run
    slopes, _ = regression(frame, members.harmonized(frame, "x_leace_final"))
    assert np.abs(slopes[["fd", "site_S1", "site_S2"]].to_numpy()).max() < 1e-6


@pytest.mark.parametrize("method", METHODS[:4])
def test_the_audit_is_of_the_rows_that_are_written(run, method):
    frame, _, members, results = run
    test = frame[~training(frame)]
    expected, _ = pooled_permanova(members.harmonized(test, f"x_{method}"), test.site)
    assert one(results, "permanova", harmonization=method, term="site").pseudo_f == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("method", ["combat", "leace"])
def test_a_stored_fit_removes_it_from_later_participants(run, method, tmp_path):
    frame, x, members, _ = run
    here = frame[frame.site == "S0"]
    pd.DataFrame(x[here.index], here.participant_id, column_names(x)).to_csv(tmp_path / "x.tsv", sep="\t")
    fit = members.out / "node-0" / "fits" / f"x_{method}.npz"
    assert read_fit(fit).about.format_version == 2

    def harmonize(participants):
        participants.to_csv(tmp_path / "people.tsv", sep="\t", index=False)
        data = Data(participants=tmp_path / "people.tsv")
        apply_fit(fit, data, tmp_path / "x.tsv", tmp_path / "out.tsv", site=None, enrol=None, plugin=None, say=print)
        return pd.read_csv(tmp_path / "out.tsv", sep="\t", index_col=0).to_numpy()

    assert harmonize(here) == pytest.approx(members.harmonized(here, f"x_{method}"), abs=1e-6)
    with pytest.raises(InputError, match="fd"):
        harmonize(here.drop(columns="fd"))


def test_blend_gives_newcomers_the_same_rows_however_much_they_move(run):
    frame, x, members, _ = run
    later = frame[:10]
    fit = read_fit(members.out / "node-0" / "fits" / "x_blend_final.npz")
    keys = person_keys("S0", later.participant_id + "2")
    more = np.linspace(0, 1, 10)
    effect = np.outer(more, fit.stages[0].model.beta[-1])
    rows, counted = fit.with_newcomers("S0", x[:10], fit.design(later, 10), keys)
    moved, _ = fit.with_newcomers("S0", x[:10] + effect, fit.design(later.assign(fd=later.fd + more), 10), keys)
    assert moved == pytest.approx(rows)
    assert len(counted.local["S0"]) == len(counted.stages)


def test_a_nuisance_that_goes_with_the_site_changes_nothing(tmp_path):
    frame, x = moving(1, sizes=(30, 30, 30))
    frame["vendor"] = np.where(frame.site == "S0", "GE", "Siemens")
    frame["tr"] = np.where(frame.site == "S1", 0.8, 2.0)
    rows = []
    for nuisance in (["fd"], ["vendor", "fd", "tr"]):
        members = consortium(tmp_path / nuisance[0], frame, x, policy=OPEN, analyses=["cohort"], nuisance=nuisance)
        members.run()
        rows.append(members.harmonized(frame))
    assert rows[1] == pytest.approx(rows[0], abs=1e-6)


def test_a_nuisance_that_is_a_covariate_under_another_name_is_refused(tmp_path):
    frame, x = moving(2, sizes=(30, 30, 30))
    frame["months"] = 12 * frame.age
    with pytest.raises(InputError, match="age, months are collinear"):
        consortium(tmp_path, frame, x, policy=OPEN, analyses=["cohort"], nuisance=["months"]).run()


@pytest.mark.parametrize(
    ("nuisance", "cause"),
    [(["age"], "among the covariates"), (["diagnosis"], "target"), (["iq"], "not among"), (["fd", "fd"], "twice")],
)
def test_a_study_refuses_a_nuisance_that_cannot_be_one(tmp_path, nuisance, cause):
    with pytest.raises(ValueError, match=cause):
        consortium(tmp_path, *moving(3, sizes=(10, 10)), nuisance=nuisance)


def test_a_strict_site_with_a_small_group_has_the_nuisance_held_constant(tmp_path):
    frame, x = moving(4, sizes=(60, 60, 60, 60))
    frame["eyes"] = np.where((frame.index // 12 % 2 == 0) & (frame.index > 59) | (frame.index == 0), "closed", "open")
    members = consortium(tmp_path, frame, x, policy={"allow_dominant": False}, nuisance=["eyes"])
    assert "eyes" in members.connect().plan.held_constant
