"""A generated consortium whose truth is known."""

from pathlib import Path

import numpy as np

from fedaudit.inputs.feature_tables import FeatureSet, write_features
from fedaudit.simulation.pooled import Pooled

# Participants, and the share of patients among them.
_SITES = {
    "North": (120, 0.3),
    "East": (90, 0.65),
    "South": (100, 0.5),
    "West": (70, 0.35),
    "Centre": (80, 0.6),
}
# How far sites and patients are moved, in standard deviations of the noise.
_EFFECTS = {"scanner_heavy": (0.9, 0.45), "scanner_free": (0.0, 0.45)}
_WIDTH = 64


def write_demo(folder: Path) -> Pooled:
    """Two embeddings with the same diagnosis effect. The first also has a site effect, in location and spread."""
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(len(_SITES)), [n for n, _ in _SITES.values()])
    patient = np.concatenate([np.arange(n) < n * share for n, share in _SITES.values()])
    age, female = rng.uniform(18, 65, len(site)).round(1), rng.random(len(site)) < 0.5
    ids = tuple(f"sub-{number:04d}" for number in range(1, len(site) + 1))
    columns = ids, np.array([*_SITES])[site], age, np.where(female, "F", "M"), np.where(patient, "patient", "control")
    lines = ["participant_id\tsite\tage\tsex\tdiagnosis", *map("\t".join, np.array(columns).T)]
    (folder / "participants.tsv").write_text("\n".join(lines), encoding="utf-8")
    (folder / "study.toml").write_text('name = "synthetic demo"\nsynthetic = true\n', encoding="utf-8")

    for name, (site_effect, diagnosis_effect) in _EFFECTS.items():
        shared = rng.normal(size=(len(site), 8)) @ rng.normal(size=(8, _WIDTH)) / 4
        x = shared + rng.normal(size=shared.shape) / np.sqrt(2)
        x *= np.exp(0.3 * site_effect * rng.normal(size=(len(_SITES), _WIDTH)))[site]
        x += site_effect * 0.5 * rng.normal(size=(len(_SITES), _WIDTH))[site]
        x += diagnosis_effect * 0.5 * np.outer(patient, rng.normal(size=_WIDTH))
        x += 0.01 * np.outer(age, rng.normal(size=_WIDTH))
        write_features(FeatureSet(ids, tuple(f"f{column}" for column in range(_WIDTH)), x), folder / f"{name}.npz")
    features = {name: folder / f"{name}.npz" for name in _EFFECTS}
    return Pooled(folder / "participants.tsv", features=features, study=folder / "study.toml")
