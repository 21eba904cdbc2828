"""TRs, resampling, layers and controls, from a site's files to its tables."""

import sys

import numpy as np
import pytest

from fedaudit.config.base import load
from fedaudit.config.models import LocalModel, Model
from fedaudit.config.site import Site, read_study
from fedaudit.embedding.encoders import embed_scans, load_encoder
from fedaudit.errors import InputError
from fedaudit.site.embedding import SiteRuns
from fedaudit.terminal import Terminal
from tests.embedding.conftest import GAINS, PEOPLE
from tests.plugins import code_of, install

CLOCK = '''
import numpy as np

class Clock:
    """Its layers are the TR and the number of frames that it was given, and each region's last value."""

    input = "regions"
    batch_size = 1
    needs_tr = True
    width = 6
    layer_widths = {"timing": 2, "last": 6}
    methods_sentence = "It <b>reads</b> the clock."
    passes = 0

    def __init__(self, weights, coordinates, device, gain=1):
        self.gain = gain
        self.fingerprint = {"architecture": "clock"}

    @classmethod
    def untrained(cls, seed, coordinates, device):
        return cls(None, coordinates, device, gain=seed)

    def windows(self, scan, tr):
        self.fingerprint["first value"] = str(scan[0, 0])
        yield np.array([tr, len(scan), *scan[-1]])

    def encode(self, windows):
        return self.gain * windows[:, 2:]

    def encode_layers(self, windows):
        Clock.passes += 1
        return {"timing": windows[:, :2], "last": self.encode(windows)}
'''
PLUGIN = {"name": "plugin"}


@pytest.fixture
def use(deployment, tmp_path, monkeypatch):
    """Give the study these models, all of them the plug-in ``clock``."""
    install(tmp_path, monkeypatch, CLOCK, "fedaudit.encoders", "clock", "Clock")

    def use(frames="native", **models):
        deployment.study(models=models, frames=frames, scaling="none")
        for node in GAINS:
            deployment.edit(f"{node}.toml", "embedding", models={name: {"plugin": "clock"} for name in models})

    return use


def features_of(deployment):
    site = load(Site, deployment.folder / "A.toml")
    return SiteRuns(site, read_study(site), Terminal(quiet=True)).extract().at_hand


@pytest.mark.parametrize("ready", [False, True])
def test_layers_come_from_one_pass_over_the_whole_run_with_its_tr(deployment, use, ready):
    if ready:
        deployment.use_ready_series()
        deployment.edit("A.toml", "embedding", atlas=None)
    use(timing=PLUGIN | {"layer": "timing"}, last=PLUGIN)
    assert "the device for timing, last is cpu" in deployment.embed()
    assert list(deployment.table("features/timing.tsv").loc["A0"]) == [2, 50]
    np.testing.assert_allclose(deployment.table("features/last.tsv").loc["A0"], deployment.series["A0_1"][-1], 1e-6)

    cached = features_of(deployment)
    assert sys.modules["fedaudit_clock"].Clock.passes == PEOPLE
    assert cached["timing"].values[0].tolist() == [2, 50]
    assert cached["timing"].fingerprint == cached["last"].fingerprint | {"layer": "timing"}


def test_what_a_plugin_learns_of_a_participant_stays_out_of_its_fingerprint(deployment, use):
    use(m=PLUGIN)
    assert "first value" not in features_of(deployment)["m"].fingerprint


def test_series_are_resampled_before_they_are_cut(deployment, use):
    # 50 frames at 2 s are 99 at 1 s, of which the 81st is the 41st that was recorded.
    use(frames=81, timing=PLUGIN | {"layer": "timing", "tr": 1}, last=PLUGIN | {"tr": 1})
    deployment.scan("A1_1", deployment.series["A1_1"][:40])
    features = features_of(deployment)
    assert features["timing"].values[0].tolist() == [1, 81]
    np.testing.assert_allclose(features["last"].values[0], deployment.series["A0_1"][40], atol=0.01)
    assert features["last"].fingerprint["resampling"].startswith("to a TR of 1 s")
    assert "79 frames once resampled" in deployment.table("qc.tsv").skipped["A1"]
    assert "A1" not in features["last"].ids


@pytest.mark.parametrize("model", [PLUGIN, PLUGIN | {"tr": 1}])
def test_series_without_a_tr_are_refused_where_it_is_needed(deployment, use, model):
    deployment.use_ready_series()
    use(m=model)
    deployment.edit("study.toml", "", features=["m"])
    deployment.edit("A.toml", "data", tr=None)
    with pytest.raises(InputError, match=r"needs the seconds between frames\. Add a column tr"):
        features_of(deployment)


def test_an_unknown_layer_lists_the_known(deployment, use):
    use(m=PLUGIN | {"layer": "middle"})
    with pytest.raises(InputError, match=r"'middle' of plugin clock, whose layers are: timing, last"):
        features_of(deployment)


def test_a_plugin_can_have_an_untrained_control(deployment, use):
    use(m=PLUGIN, m_untrained=PLUGIN | {"untrained": True, "seed": 4})
    features = features_of(deployment)
    np.testing.assert_allclose(features["m_untrained"].values, 4 * features["m"].values)
    assert features["m_untrained"].fingerprint == features["m"].fingerprint | {"control": "untrained", "seed": "4"}


def test_the_manuals_plugin_runs_and_is_never_passed_off_as_untrained(tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, code_of("models.md"), "fedaudit.encoders", "spread", "Spread")
    local = LocalModel(plugin="spread")
    encoder = load_encoder(Model(name="plugin"), local, coordinates=np.zeros((2, 3)))
    assert dict(embed_scans(encoder, [(0, np.tile([[1.0, 3], [-1, -3]], (30, 1)))]))[0].tolist() == [1, 3]
    with pytest.raises(InputError, match="spread has no untrained control"):
        load_encoder(Model(name="plugin", untrained=True), local, coordinates=np.zeros((2, 3)))
    with pytest.raises(InputError, match=r"needs the regions' coordinates, set atlas"):
        load_encoder(Model(name="plugin"), local)


@pytest.mark.parametrize("frames", ["native", 30])
def test_action_reads_ready_series_without_an_atlas_image(deployment, rng, frames):
    deployment.series = {name: 1e5 + rng.normal(size=(50, 116)) for name in deployment.series}
    deployment.use_ready_series()
    deployment.edit("A.toml", "embedding", atlas=None)
    model = {"name": "action_gcn", "untrained": True}
    deployment.study(models={"m_untrained": model}, atlas="AAL116", frames=frames, scaling="consortium")
    given = deployment.series["A0_1"][: None if frames == "native" else frames]
    expected = dict(embed_scans(load_encoder(Model(**model)), [(0, given - 1e5)]))[0]
    np.testing.assert_allclose(features_of(deployment)["m_untrained"].values[0], expected, atol=1e-6)


@pytest.mark.parametrize("ready", [False, True])
def test_action_refuses_another_number_of_regions_before_any_run(deployment, ready):
    if ready:
        deployment.use_ready_series()
    deployment.study(models={"m": {"name": "action_transformer"}}, atlas="AAL116")
    with pytest.raises(InputError, match=r"have 6 regions, and m \(action_transformer\) reads the 116"):
        features_of(deployment)
