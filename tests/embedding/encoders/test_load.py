import doctest
import subprocess
import sys

import pytest

from fedaudit.config.base import validate
from fedaudit.config.models import LocalModel, Model
from fedaudit.embedding.encoders import Encoder, embed_scans, load_encoder, noise_scan
from fedaudit.errors import InputError


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """An installed distribution that offers the encoder ``means``."""
    (folder := tmp_path / "lab-1.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: lab\nVersion: 1\n")
    (folder / "entry_points.txt").write_text("[fedaudit.encoders]\nmeans = tests.embedding.encoders.test_embed:Means\n")
    monkeypatch.syspath_prepend(tmp_path)


def test_a_plugin_is_named_by_the_site(plugin):
    local = LocalModel(plugin="means", weights="lab.bin")
    encoder = load_encoder(Model(name="plugin", noise=True), local, device="cpu")
    scan = noise_scan((8, 2), 0)
    assert dict(embed_scans(encoder, [("a", scan)]))["a"] == pytest.approx(scan[:].mean(axis=0), abs=1e-6)
    expected = {"model": "plugin means", "control": "noise", "weights": "lab.bin", "device": "cpu"}
    assert encoder.fingerprint.items() >= expected.items()


@pytest.mark.parametrize("name", [None, "other", "tests.embedding.encoders.test_embed:Means"])
def test_only_an_installed_plugin_that_the_site_names_is_loaded(plugin, name):
    with pytest.raises(InputError, match=r"Installed: .*means"):
        load_encoder(Model(name="plugin"), LocalModel(plugin=name))


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"name": "plugin", "plugin": "means"}, "unknown key 'plugin'"),
        ({"weights": "lab.bin"}, "unknown key 'weights'"),
        ({"name": "means"}, "'old_13M'.*got 'means'"),
        ({"size": "small"}, "set untrained = true"),
        ({"seed": 3}, "set untrained = true"),
        ({"name": "swift", "token_order": "natural"}, "old_13M only"),
        ({"name": "plugin", "untrained": True, "size": "small"}, "one size only"),
        ({"name": "swift", "tr": 0.8}, "only region series are resampled"),
        ({"layer": "output"}, "embedding only"),
        ({"name": "action_gcn", "layer": "input", "untrained": True}, "does not depend on its weights"),
    ],
)
def test_a_study_names_no_code_and_no_idle_setting(study, message):
    with pytest.raises(InputError, match=message):
        validate(Model, study, None)


def test_a_model_of_brainmarks_says_how_to_install_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "brainmarks.models.registry", None)
    with pytest.raises(InputError, match="pip install brainmarks"):
        load_encoder(Model(name="plugin"), LocalModel(plugin="brainmarks:connectome_schaefer400"))


def test_the_example_of_an_encoder_runs():
    examples = {example.name: example for example in doctest.DocTestFinder().find(Encoder)}
    failed, attempted = doctest.DocTestRunner().run(examples["Encoder"])
    assert attempted and not failed


def test_controls_are_labelled(coordinates):
    model = Model(untrained=True, size="small", noise=True)
    assert Model().controls == ()
    assert load_encoder(model, coordinates=coordinates).fingerprint["control"] == "untrained, noise"


def test_the_package_imports_no_torch():
    script = "import sys, fedaudit.embedding.encoders; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
