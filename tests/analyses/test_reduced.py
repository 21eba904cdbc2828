"""Projections, controlled settings and decoding, against pooled computations in the same components."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import mahalanobis
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.preprocessing import StandardScaler

from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.inputs.regions import networks_of
from fedaudit.report.outputs import write_outputs
from tests.consortium import consortium, embeddings, one, people, table
from tests.oracles import pooled_combat, pooled_scores, training

NAMES = ["none", "combat"]


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    rng, folder = np.random.default_rng(5), tmp_path_factory.mktemp("run")
    frame = people(rng, (100, 110, 120, 130))
    frame.loc[frame.site == "S3", "diagnosis"] = "control"
    x, train = embeddings(rng, frame, 40, site=0.25, diagnosis=0.2), training(frame)
    alff = x @ rng.normal(size=(40, 10)) / 6 + rng.normal(size=(len(x), 10)) * np.linspace(0.3, 3, 10)
    nibabel.save(
        nibabel.Nifti1Image(np.arange(12, dtype=np.int16).reshape(2, 2, 3) * 10, np.eye(4)), folder / "atlas.nii"
    )
    (folder / "networks.csv").write_text(
        "Region,Network\n" + "".join(f"{10 * n},{'ab'[n > 3]}\n" for n in range(1, 11))
    )
    features = {
        "x": x,
        "alff": FeatureSet(tuple(frame.participant_id), tuple(f"Mean_{10 * n}" for n in range(1, 11)), alff),
    }
    regions = {"atlas": folder / "atlas.nii", "networks": folder / "networks.csv"}
    results = consortium(
        folder, frame, features, analyses=["projections", "controlled", "decoding"], regions=regions
    ).run()
    write_outputs(results, folder)
    scores = {"none": pooled_scores(x, train), "combat": pooled_scores(pooled_combat(x, frame, train), train)}
    return frame, results, scores, {"none": alff, "combat": pooled_combat(alff, frame, train)}, folder


@pytest.mark.parametrize("by", ["site", "diagnosis"])
@pytest.mark.parametrize(("name", "regressed"), [("none", "none"), ("none", "age+sex"), ("combat", "none")])
def test_ellipses_are_the_moments_of_scikit_learns_projections(audit, name, regressed, by):
    frame, results, scores = audit[:3]
    z, rows = scores[name][training(frame)], frame[training(frame)]
    if regressed != "none":
        design = np.column_stack([rows.age, rows.sex == "M"])
        z = z - LinearRegression().fit(design, z).predict(design)
    planes = {"pca": PCA(2).fit_transform(z), "lda": LinearDiscriminantAnalysis().fit_transform(z, rows[by])[:, :2]}
    for method, plane in planes.items():
        ours = table(
            results, "projections", features="x", harmonization=name, regressed=regressed, method=method, by=by
        )
        for axis, column in zip("xy", plane.T, strict=False):
            groups = pd.Series(column).groupby(rows[by].to_numpy())
            np.testing.assert_allclose(
                ours[axis] * np.sign(ours[axis] @ groups.mean().to_numpy()), groups.mean(), atol=1e-6
            )
            expected = groups.var() if regressed == "none" else (column - groups.transform("mean")).var(ddof=0)
            np.testing.assert_allclose(ours[f"variance_{axis}"], expected, rtol=1e-6)


def test_component_shares_and_site_distances(audit):
    frame, results, scores = audit[:3]
    z, site = scores["none"][training(frame)], frame.site[training(frame)].to_numpy(str)
    fitted = pd.DataFrame(z).groupby(site).transform("mean")
    ours = table(results, "component_r2", features="x", harmonization="none", term="site").r2
    np.testing.assert_allclose(ours, r2_score(z, fitted, multioutput="raw_values"), atol=1e-9)
    precision = np.linalg.inv(np.cov((z - fitted).T, ddof=0))
    a, b = z[site == "S0"], z[site == "S2"]
    expected = mahalanobis(a.mean(axis=0), b.mean(axis=0), precision) ** 2 - 20 * (1 / len(a) + 1 / len(b))
    row = one(results, "site_distances", features="x", harmonization="none", site_a="S0", site_b="S2")
    assert row.distance**2 == pytest.approx(expected)


def cell_lda(frame, z, first, second):
    """Predicts the second class. The covariance is the consortium's within cells, plus that between a class's cells."""
    train = training(frame)
    cell_means = pd.DataFrame(z).groupby([frame.site, frame.diagnosis, frame.split]).transform("mean").to_numpy()
    means = [z[side & train].mean(axis=0) for side in (first, second)]
    between = np.vstack([cell_means[side & train] - mean for side, mean in zip((first, second), means, strict=True)])
    covariance = np.cov((z - cell_means)[train].T, ddof=0) + between.T @ between / len(between)
    direction = np.linalg.solve(covariance, means[1] - means[0])
    return (z - (means[0] + means[1]) / 2) @ direction + np.log((second & train).sum() / (first & train).sum()) > 0


@pytest.mark.parametrize("name", NAMES)
def test_controlled_settings(audit, name):
    frame, results, scores = audit[:3]
    rows = table(results, "controlled", features="x", harmonization=name)
    assert rows.groupby(["site_a", "site_b"]).size().to_dict() == {
        **dict.fromkeys([("S0", "S1"), ("S0", "S2"), ("S1", "S2")], 7),
        **dict.fromkeys([("S0", "S3"), ("S1", "S3"), ("S2", "S3")], 3),
    }
    for row in rows.itertuples():
        first, second = (
            ((frame.diagnosis == words[0]) & frame.site.isin(words)).to_numpy()
            for words in (row.first.split(), row.second.split())
        )
        right = (cell_lda(frame, scores[name], first, second) == second)[(first | second) & ~training(frame)]
        assert (row.accuracy, row.n_test) == pytest.approx((right.mean(), len(right)))


@pytest.mark.parametrize("name", NAMES)
def test_leaving_one_site_out(audit, name):
    frame, results, scores = audit[:3]
    patient, right = (frame.diagnosis == "patient").to_numpy(), []
    for site in frame.site.unique():
        here = (frame.site == site).to_numpy()
        right.append(
            (cell_lda(frame, scores[name], ~patient & ~here, patient & ~here) == patient)[here & ~training(frame)]
        )
    ours = table(results, "leave_one_site_out", features="x", harmonization=name).accuracy
    assert list(ours) == pytest.approx([own.mean() for own in (*right, np.concatenate(right))])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("target", ["alff", "age"])
def test_decoding_equals_ridge(audit, name, target):
    frame, results, scores, alff, _ = audit
    train, z = training(frame), scores[name]
    y = (
        alff[name][:, np.argsort([f"Mean_{10 * n}" for n in range(1, 11)])]
        if target == "alff"
        else frame[["age"]].to_numpy()
    )
    y = StandardScaler().fit(y[train]).transform(y)

    def gcv(alpha):
        x = np.column_stack([z[train], np.ones(train.sum())])
        hat = x @ np.linalg.solve(x.T @ x + np.diag([alpha] * 20 + [0]), x.T)
        return np.square(y[train] - hat @ y[train]).sum() / (train.sum() - np.trace(hat)) ** 2

    row = one(results, "decoding", features="x", harmonization=name, target=target)
    assert row.penalty == pytest.approx(min(np.logspace(-2, 4, 25) * train.sum(), key=gcv))
    r2 = r2_score(y[~train], Ridge(row.penalty).fit(z[train], y[train]).predict(z[~train]), multioutput="raw_values")
    np.testing.assert_allclose([*row.r2, row.r2_mean, row.r2_sd], [*r2, r2.mean(), r2.std()], atol=1e-6)
    by_site = pd.DataFrame(y[train]).groupby(frame.site[train].to_numpy()).mean().loc[frame.site[~train]]
    np.testing.assert_allclose(row.site_only_r2, r2_score(y[~train], by_site, multioutput="raw_values"), atol=1e-6)


def test_regions_networks_and_the_map_agree(audit):
    _, results, _, _, folder = audit
    r2 = pd.read_csv(folder / "tables/decoding_alff.tsv", sep="\t", index_col=0)["x:none"].rename(
        lambda name: int(name[5:])
    )
    networks = table(results, "decoding_networks", harmonization="none").set_index("network").r2_mean
    assert networks.to_dict() == pytest.approx(
        {"a": r2[r2.index <= 30].mean(), "b": r2[r2.index > 30].mean()}, abs=1e-6
    )
    voxels = nibabel.load(folder / "maps/alff_from_x_none.nii.gz").get_fdata().ravel()
    assert {10 * place: voxels[place] for place in np.flatnonzero(voxels)} == pytest.approx(r2.nlargest(3).to_dict())


def test_the_a424_table_names_networks_of_regions_and_connections(shared):
    path = shared / "models/atlas/A424_Labels_AA-AAc_main_maps.csv"
    regions = networks_of([str(number) for number in range(424)], path)
    assert sorted(map(len, regions.values())) == [19, 23, 40, 65, 68, 100, 109]
    assert networks_of(["1~2"], path) == {"Visual": [0]}
