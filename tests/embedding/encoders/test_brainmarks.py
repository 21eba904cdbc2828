"""The adapter, with the real package and small models that are registered there. It needs `pip install brainmarks`."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from fedaudit.config.models import LocalModel, Model
from fedaudit.embedding.encoders import embed_scans, load_encoder
from fedaudit.embedding.series import fnc
from fedaudit.errors import InputError

registry = pytest.importorskip("brainmarks.models.registry", reason="the optional package brainmarks is absent")


class Small(torch.nn.Module):
    __space__ = "schaefer400"

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Sequential(torch.nn.Linear(400, 5), torch.nn.Dropout(0.5), torch.nn.Tanh())

    def forward(self, batch):
        patches = self.embed(batch["bold"])
        return patches[:, :1, :3] * batch["tr"][:, None, None], None, patches


class NeedsAFit:
    def fit(self, train_dataset):
        raise AssertionError("a transform was fitted at a site")

    def __call__(self, sample):
        return sample


class RobustScaler(NeedsAFit):
    """Like the transforms of BrainLM and Brain Harmony there."""

    global_stats_ = None

    def __call__(self, sample):
        median, iqr = self.global_stats_
        return sample | {"bold": (sample["bold"] * sample["std"] + sample["mean"] - median) / iqr}


@pytest.fixture(scope="module")
def network():
    network = Small()
    registry.register_model("small")(lambda: (RobustScaler(), network))
    registry.register_model("random")(Small)
    registry.register_model("needs_a_fit")(lambda: (NeedsAFit(), Small()))
    registry.register_model("flat_map")(type("FlatMap", (Small,), {"__space__": "flat"}))
    return network


def load(name, **model):
    return load_encoder(Model(name="plugin", **model), LocalModel(plugin=f"brainmarks:{name}"), device="cpu")


def embed(encoder, series, tr=2.0):
    return dict(embed_scans(encoder, [(0, series.astype(np.float32))], lambda key: tr))[0]


def test_a_model_of_the_package_itself_gives_its_known_answer(rng):
    series = 100 + rng.normal(size=(60, 400))
    series[:, 7] = 3
    np.testing.assert_allclose(embed(load("connectome_schaefer400"), series), fnc(series), atol=1e-5)


def test_the_sample_and_the_spaces_are_the_packages_own(rng):
    from brainmarks import nisc, readers

    from fedaudit.embedding.encoders.brainmarks import _SPACES, _sample

    series = np.column_stack([5 + rng.normal(size=(30, 3)), np.full(30, 2.0)])
    for key, expected in zip(("bold", "mean", "std"), nisc.scale(series), strict=True):
        np.testing.assert_allclose(_sample(series, 2)[key], expected, atol=1e-6)
    assert {space: columns for space, (_, columns) in _SPACES.items()}.items() <= readers.DATA_DIMS.items()


def test_tokens_are_layers_and_the_transform_is_never_fitted(network, rng):
    series = 0.5 + rng.normal(size=(40, 400))
    linear = network.embed[0]
    patches = np.tanh(series @ linear.weight.detach().numpy().T + linear.bias.detach().numpy())
    np.testing.assert_allclose(embed(load("small"), series, tr=0.8), 0.8 * patches[0, :3], atol=1e-5)
    np.testing.assert_allclose(embed(load("small", layer="patch"), series), patches.mean(axis=0), atol=1e-5)


def test_the_fingerprint_holds_the_weights_and_is_the_same_at_every_site(network):
    assert load("random").fingerprint == load("random").fingerprint
    assert load("random").fingerprint["weights"] != load("small").fingerprint["weights"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("needs_a_fit", "must be fitted to data"), ("flat_map", "space 'flat'"), ("absent", "has no model 'absent'")],
)
def test_a_model_that_cannot_be_used_is_refused(network, name, message):
    with pytest.raises(InputError, match=message):
        load(name)


def test_a_consortium_sees_the_sites_differences_in_amplitude(deployment, network, rng):
    gains = {"A": 1, "B": 10, "C": 0.1}
    deployment.series = {name: 1000 + gains[name[0]] * rng.exponential(size=(50, 400)) for name in deployment.series}
    deployment.use_ready_series()
    deployment.study(models={"m": {"name": "plugin", "layer": "patch"}}, atlas="Schaefer400", scaling="consortium")
    deployment.edit("study.toml", "", features=["m"])
    for node in gains:
        deployment.edit(f"{node}.toml", "embedding", atlas=None, models={"m": {"plugin": "brainmarks:small"}})
    results = deployment.audit()
    assert results.provenance.features["m"].fingerprint["fitted scaling"] == "replaced by the study's"
    assert results.tables["dispersion"][0]["p_value"] < 0.001


def test_the_packages_experiment_tracker_is_not_imported():
    script = (
        "import sys; from fedaudit.embedding.encoders.brainmarks import factory_of; "
        "factory_of('connectome_schaefer400'); print('wandb' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split()[-1] == "False"
