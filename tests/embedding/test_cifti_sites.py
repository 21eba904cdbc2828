"""Synthetic CIFTI files and XCP-D's sidecars, through each way of running an audit."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.signal import periodogram
from skbio.stats.distance import DistanceMatrix, permanova
from sklearn.metrics import pairwise_distances
from typer.testing import CliRunner

import fedaudit
from fedaudit.cli import app
from fedaudit.errors import FedauditError, InputError
from tests.embedding.conftest import FRAMES, GAINS, PEOPLE, SMALL
from tests.embedding.scans import ciftis
from tests.plugins import install

BRAIN = ciftis.cortex() + ciftis.thalamus()
WITH_THE_WALL = ciftis.cortex(np.arange(ciftis.VERTICES))
TRS = {"A": 0.8, "B": 2.0, "C": 1.5}
IDS = [f"{site}{number}" for site in GAINS for number in range(PEOPLE)]
START = "out/sub-{id}/func/sub-{id}_task-rest_space-fsLR"
DENSE = f"{START}_den-91k_desc-denoised_bold.dtseries.nii"
PARCELLATED = f"{START}_seg-Toy_den-91k_stat-mean_timeseries.ptseries.nii"
STUDY = {"covariates": [], "test_fraction": 0, "analyses": ["permanova"], "embedding": {"atlas": "toy"}}


SPREAD = f"""
class Spread:
    input = "grayordinates"
    batch_size = 1
    width = {len(WITH_THE_WALL)}

    def __init__(self, weights, coordinates, device):
        self.fingerprint = dict(architecture="spread")

    def windows(self, scan):
        yield scan[:]

    def encode(self, windows):
        return windows.std(axis=1)
"""


@pytest.fixture
def sites(deployment, rng, monkeypatch):
    """Its ``series`` are the region means that nibabel gives."""
    monkeypatch.chdir(deployment.folder)
    atlas = ciftis.save_atlas(deployment.folder / "toy.dlabel.nii", np.arange(len(WITH_THE_WALL)) % 7, WITH_THE_WALL)
    parcels = ciftis.parcels([f"area {number}" for number in range(1, 7)])
    deployment.series.clear()
    for person in IDS:
        values = rng.normal(size=(FRAMES + 10, len(BRAIN)))
        scan = ciftis.save_series(deployment.folder / DENSE.format(id=person), values, BRAIN, TRS[person[0]])
        deployment.series[person] = series = ciftis.direct_means(scan, atlas)
        ciftis.save_series(deployment.folder / PARCELLATED.format(id=person), series, parcels, TRS[person[0]])
    deployment.study(models={})
    for node in GAINS:
        deployment.edit(f"{node}.toml", "", scans={"folder": "out"})
        deployment.edit(f"{node}.toml", "embedding", atlas=atlas.name)
    return deployment


def use_timeseries(sites, pattern):
    for node in GAINS:
        sites.edit(f"{node}.toml", "", scans=None)
        sites.edit(f"{node}.toml", "data", timeseries=pattern)


def alff(sites, person):
    hertz, power = periodogram(sites.series[person], 1 / TRS[person[0]], axis=0)
    return np.sqrt(power[(hertz > 0.01 - 1e-12) & (hertz < 0.08 + 1e-12)]).mean(axis=0)


def assert_is_the_pooled_answer(table, sites):
    features = {
        "fnc": [np.corrcoef(sites.series[person].T)[np.triu_indices(6, 1)] for person in IDS],
        "alff": [alff(sites, person) for person in IDS],
    }
    rows = (
        pd.DataFrame(table)
        .query("rows == 'all' and term == 'site'")
        .query("harmonization == 'none' and adjusted_for == 'none'")
    )
    for name, x in features.items():
        distances = DistanceMatrix(pairwise_distances(np.array(x), metric="minkowski"))
        expected = permanova(distances, [person[0] for person in IDS], permutations=0)["test statistic"]
        # The parcellated files hold float32.
        assert rows[rows.features == name].pseudo_f.item() == pytest.approx(expected, rel=1e-6)


def run(*arguments):
    ended = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert ended.exit_code == 0, ended.output
    return ended.output


@pytest.fixture
def everyone():
    return pd.DataFrame({"participant_id": IDS, "site": [person[0] for person in IDS]})


@pytest.mark.parametrize("pattern", [None, DENSE, PARCELLATED], ids=["folder", "dense", "parcellated"])
def test_embed_check_and_node(pattern, sites):
    if pattern:
        use_timeseries(sites, pattern)
    sites.embed()
    table = sites.table("features/alff.tsv")
    assert list(table) == [f"area {number}" for number in range(1, 7)]
    np.testing.assert_allclose(table, [alff(sites, person) for person in table.index], rtol=1e-6)
    sites.approve()
    assert "The TR is 0.8 s" in " ".join(run("check", "A.toml").split())
    assert_is_the_pooled_answer(sites.audit().tables["permanova"], sites)


@pytest.mark.parametrize("given", [("--scans", "out"), ("--timeseries", DENSE), ("--timeseries", PARCELLATED)])
def test_simulate(given, sites, everyone):
    everyone.to_csv("all.csv", index=False)
    (sites.folder / "terms.toml").write_text('covariates = []\ntest_fraction = 0\n[embedding]\natlas = "toy"\n')
    (sites.folder / "local.toml").write_text('[embedding]\natlas = "toy.dlabel.nii"\n')
    options = ["--study", "terms.toml", "--site", "local.toml", "--only", "permanova", "--in-process", "--no-report"]
    run("simulate", "--participants", "all.csv", "--out", "audit", *given, *options)
    assert_is_the_pooled_answer(fedaudit.load("audit").tables["permanova"], sites)


@pytest.mark.parametrize(("pattern", "embedding"), [(DENSE, {"atlas": "toy.dlabel.nii"}), (PARCELLATED, None)])
def test_the_python_interface(pattern, embedding, sites, everyone):
    before = set(sites.folder.rglob("*"))
    result = fedaudit.audit(everyone, {}, study=STUDY, timeseries=pattern, embedding=embedding)
    assert_is_the_pooled_answer(result.tables["permanova"], sites)
    assert set(sites.folder.rglob("*")) == before


def test_dense_series_without_an_atlas_say_what_to_add(sites, everyone):
    with pytest.raises(InputError, match=r"\.dlabel\.nii"):
        fedaudit.audit(everyone, {}, study=STUDY | {"embedding": {}}, timeseries=DENSE)


def test_a_plug_in_gets_the_dense_series(sites, monkeypatch):
    install(sites.folder, monkeypatch, SPREAD, "fedaudit.encoders", "spread", "Spread")
    sites.study(models={"dense": {"name": "plugin"}, "dense_noise": {"name": "plugin", "noise": True}})
    plugins = {name: {"plugin": "spread"} for name in ("dense", "dense_noise")}
    sites.edit("A.toml", "embedding", models=plugins)
    sites.embed()
    signals = ciftis.by_place(DENSE.format(id="A3"))
    expected = [signals[at][:FRAMES].std() if at in signals else 0 for at in ciftis.by_place("toy.dlabel.nii")]
    np.testing.assert_allclose(sites.table("features/dense.tsv").loc["A3"], expected, rtol=1e-5)
    assert sites.table("features/dense_noise.tsv").shape == (PEOPLE, len(WITH_THE_WALL))

    use_timeseries(sites, PARCELLATED)
    with pytest.raises(InputError, match="cannot feed"):
        sites.embed()


@pytest.mark.parametrize(("model", "message"), [(SMALL, "coordinates"), (SMALL | {"name": "swift"}, "cannot feed")])
def test_models_that_dense_series_cannot_serve(model, message, sites):
    sites.study(models={"m_untrained": model})
    with pytest.raises(InputError, match=message):
        sites.embed()


def record_denoising(sites, **strategies):
    for person in IDS:
        if person[0] in strategies:
            sidecar = sites.folder / DENSE.format(id=person).replace(".dtseries.nii", ".json")
            sidecar.write_text(json.dumps({"NuisanceParameters": strategies[person[0]]}))


@pytest.mark.parametrize("pattern", [DENSE, PARCELLATED], ids=["dense", "parcellated"])
def test_sites_that_xcp_d_denoised_differently_are_named(pattern, sites):
    use_timeseries(sites, pattern)
    record_denoising(sites, A="36P", B="36P")
    assert_is_the_pooled_answer(sites.audit().tables["permanova"], sites)
    record_denoising(sites, C="gsr_only")
    with pytest.raises(FedauditError, match="gsr_only at C, but 36P at A, B"):
        sites.audit()


def test_embed_says_that_a_run_was_censored(sites):
    (sites.folder / "out/sub-A2/func/sub-A2_task-rest_motion.tsv").write_text("framewise_displacement\n" + "0\n" * 70)
    assert "has 50 of 70 frames" in " ".join(sites.embed().split())
