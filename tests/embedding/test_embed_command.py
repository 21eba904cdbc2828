import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from scipy.stats import iqr

from fedaudit.config.models import Model
from fedaudit.embedding.encoders import load_encoder
from fedaudit.embedding.scans import load_atlas, source
from fedaudit.embedding.series import alff, fnc
from fedaudit.errors import InputError
from fedaudit.inputs.feature_tables import read_features
from tests.embedding.conftest import FRAMES, SMALL
from tests.embedding.scans.images import GRIDS, ball, noise, save

EMBEDDINGS = "features/m_untrained.tsv"
KILLED_WHILE_WRITING = """
import os, signal, numpy as np
from fedaudit.cli import main

def savez(path, savez=np.savez, embedded=[], **arrays):
    savez(path, **arrays)
    embedded += {"embedding"} & set(arrays)
    if len(embedded) == 4:
        os.truncate(path, 100)
        os.kill(os.getpid(), signal.SIGKILL)

np.savez = savez
main()
"""


@pytest.fixture
def reads(monkeypatch):
    """The names of the scans that were read."""
    names, read_run = [], source.read_run
    monkeypatch.setattr(source, "read_run", lambda run, *a, **k: names.append(run.bold.name) or read_run(run, *a, **k))
    return names


def direct(deployment, scaled):
    coordinates = load_atlas(deployment.folder / "atlas.nii", None).coordinates
    return load_encoder(Model(**SMALL), coordinates=coordinates, device="cpu").encode(scaled[None].astype("f4"))[0]


@pytest.mark.parametrize("ready", [False, True])
def test_runs_are_cut_scaled_embedded_and_averaged(deployment, rng, ready):
    deployment.scan("A0_2", 500 + rng.normal(size=(70, 6)))
    if ready:
        deployment.use_ready_series()
    deployment.embed()
    runs = [deployment.series[name] for name in ("A0_1", "A0_2")]
    scaled = [(run[:FRAMES] - np.median(run[:FRAMES], axis=0)) / iqr(run[:FRAMES], axis=0) for run in runs]
    expected = np.mean([direct(deployment, run) for run in scaled], axis=0)
    np.testing.assert_allclose(deployment.table(EMBEDDINGS).loc["A0"], expected, atol=1e-5)
    np.testing.assert_allclose(deployment.table("features/alff.tsv").loc["A0"], np.mean([alff(r, 2) for r in runs], 0))
    connectivity = read_features(deployment.folder / "A/features/fnc.npz", ["A0"]).values[0]
    np.testing.assert_allclose(connectivity, np.mean([fnc(run) for run in runs], axis=0))


def test_no_scaling_passes_the_series_as_they_are(deployment):
    deployment.study(scaling="none")
    deployment.embed()
    expected = direct(deployment, deployment.series["A0_1"][:FRAMES])
    np.testing.assert_allclose(deployment.table(EMBEDDINGS).loc["A0"], expected, atol=1e-5)


def test_swift_and_brainlm_share_one_reading(deployment, rng, reads):
    grid = GRIDS["3 mm LAS"]
    save(deployment.folder / "A0_big.nii", noise(rng, grid, 25) * ball(grid, 40)[..., None], grid)
    deployment.edit("A.toml", "scans", pattern="{id}_big.nii")
    deployment.study(frames=20, models={"m_untrained": SMALL, "swift_untrained": SMALL | {"name": "swift"}})
    assert "No file matches for A1, A2" in deployment.embed()
    assert "0 were embedded now" in deployment.embed() and reads == ["A0_big.nii"]
    assert deployment.table("features/swift_untrained.tsv").shape == deployment.table(EMBEDDINGS).shape == (1, 64)


def test_a_killed_job_resumes(deployment):
    command = [sys.executable, "-c", KILLED_WHILE_WRITING, "embed", deployment.folder / "A.toml"]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    assert "8 of 8 runs, of which 5 were embedded now" in deployment.embed()
    resumed = deployment.table(EMBEDDINGS)
    shutil.rmtree(deployment.folder / "A")
    deployment.embed()
    assert deployment.table(EMBEDDINGS).equals(resumed)


def test_the_cache_follows_content_and_fingerprint(deployment, rng, reads):
    deployment.embed()
    (deployment.folder / "A1_1.nii.gz").rename(deployment.folder / "A1_moved.nii.gz")
    deployment.scan("A2_1", 1000 + rng.normal(size=(50, 6)))
    assert "1 were embedded now" in deployment.embed() and reads[8:] == ["A2_1.nii.gz"]
    deployment.study(models={"m_untrained": SMALL | {"seed": 1}})
    assert "8 were embedded now" in deployment.embed() and len(reads) == 9
    before = deployment.table(EMBEDDINGS)
    for entry in deployment.folder.glob("A/cache/v1/*/*.npz"):
        entry.write_bytes(entry.read_bytes()[:-30])
    assert "8 were embedded now" in deployment.embed() and deployment.table(EMBEDDINGS).equals(before)


def test_shards_cover_everyone_once(deployment, reads):
    for index in (1, 2, 3):
        deployment.embed("--shard", f"{index}/3")
    assert sorted(reads) == [f"A{number}_1.nii.gz" for number in range(8)]
    assert list(deployment.table("qc-shard-2-of-3.tsv").index) == ["A1", "A4", "A7"]
    assert not (deployment.folder / "A/features").exists()
    assert "0 were embedded now" in deployment.embed() and len(reads) == len(deployment.table(EMBEDDINGS)) == 8


@pytest.mark.parametrize("shard", ["0/3", "4/3", "2"])
def test_a_shard_out_of_range_is_refused(deployment, shard):
    with pytest.raises(InputError, match="from 1 to N"):
        deployment.embed("--shard", shard)


def test_bad_scans_lose_no_others(deployment):
    cut = deployment.folder / "A1_1.nii.gz"
    cut.write_bytes(cut.read_bytes()[:-200])
    (deployment.folder / "A2_1.nii.gz").write_text("not a scan")
    deployment.scan("A3_1", deployment.series["A3_1"][:30])
    (deployment.folder / "A4_1.nii.gz").unlink()
    deployment.scan("A5_1", deployment.series["A5_1"] * [1, 1, 1, 0, 1, 1])
    assert "3 of 7 runs are skipped" in deployment.embed()
    assert list(deployment.table(EMBEDDINGS).index) == ["A0", "A5", "A6", "A7"]
    quality = deployment.table("qc.tsv")
    for person, reason in {"A1": "truncated", "A2": "corrupt", "A3": "too short: 30", "A4": "no file"}.items():
        assert reason in quality.skipped[person]
    assert list(quality.loc["A5", ["frames", "tr", "coverage", "flat_regions"]]) == pytest.approx([50, 2, 5 / 6, 1])


@pytest.mark.parametrize("ready", [False, True])
def test_a_dry_run_tells_what_a_length_costs_and_writes_nothing(deployment, ready):
    deployment.scan("A3_1", deployment.series["A3_1"][:30])
    if ready:
        deployment.use_ready_series()
    said = deployment.embed("--dry-run")
    assert "frames = 40 leaves out 1 of 8" in said and "0 at 30 frames" in said and said.count("\t50 frames") == 7
    assert not (deployment.folder / "A").exists()


def test_noise_differs_between_runs_and_ignores_the_signal(deployment):
    deployment.study(models={"m_untrained": SMALL, "untrained_noise": SMALL | {"noise": True}}, scaling="none")
    deployment.embed()
    real, control = deployment.table(EMBEDDINGS), deployment.table("features/untrained_noise.tsv")
    assert len(control.drop_duplicates()) == 8
    # The scans lie near 1000, and noise near 0.
    silent = direct(deployment, np.zeros((FRAMES, 6)))
    assert np.linalg.norm(control - silent, axis=1).max() < np.linalg.norm(real - silent, axis=1).min()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"models": {"swift": {"name": "swift"}}}, "Ready time series cannot feed swift"),
        ({"preprocessing": {"dummy_frames": 2}}, "cannot be done to ready time series"),
        ({"models": {"brainlm": SMALL}}, "is a control.*'brainlm_untrained'"),
        ({"models": {"m_untrained": SMALL | {"noise": True}}}, "is a control.*'m_untrained_noise'"),
        ({"models": {"brainlm": {"name": "old_13M"}}}, "Run `fedaudit fetch old_13M`"),
        ({"scaling": "site"}, "'consortium', 'scan' or 'none'"),
        ({"scaling": "consortium", "scaling_file": "absent.json"}, "Get it from the coordinator"),
        ({"scaling": "consortium", "scaling_file": "/data/scaling.json"}, "its name alone"),
    ],
)
def test_a_study_that_cannot_be_served_says_why(deployment, settings, message):
    deployment.use_ready_series()
    deployment.edit("A.toml", "embedding", fetched="nothing")
    deployment.study(**settings)
    with pytest.raises(InputError, match=message):
        deployment.embed()


def test_a_missing_extra_is_named(deployment):
    deployment.approve()
    script = """
import sys
class WithoutTorch:
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, WithoutTorch())
from fedaudit.cli import main
main()"""
    ended = subprocess.run([sys.executable, "-c", script, "node", deployment.folder / "A.toml"], capture_output=True)
    assert ended.returncode == 2 and b".[embed]" in ended.stderr
