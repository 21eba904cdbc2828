from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest

from fedaudit.inputs.feature_tables import FeatureSet
from fedaudit.report.outputs import write_outputs
from fedaudit.results.schema import Results
from tests.consortium import Consortium, consortium, embeddings, people

SITES = (
    "</svg><script>alert(1)</script>",
    "../../北京大学第六医院",
    "=A1 \"x\" & 'y' {{ 7*7 }}",
    "W" * 60,
    "tiny\x1b[2J",
)
LEVELS = ("<b>control</b>", "مريض $x^2$")
FEATURES = "+<i>/../x {target}_embedding"


@dataclass
class Audit:
    frame: pd.DataFrame
    group: Consortium
    results: Results
    out: Path


@pytest.fixture(scope="session")
def audit(tmp_path_factory):
    """Every analysis, with an atlas, a site that sits out, and a hostile name wherever a user can give one."""
    rng, folder = np.random.default_rng(1), tmp_path_factory.mktemp("audit")
    frame = people(rng, (70, 64, 76, 67, 3))
    x = embeddings(rng, frame, 12)
    alff = 5 + x @ rng.normal(size=(12, 8)) / 4 + rng.normal(size=(len(x), 8))
    frame["site"] = frame.site.map({f"S{number}": name for number, name in enumerate(SITES)})
    frame["diagnosis"] = frame.diagnosis.map(dict(zip(("control", "patient"), LEVELS, strict=True)))
    labels = np.pad(np.kron(np.arange(1, 9).reshape(2, 2, 2), np.ones((3, 3, 3))), 1).astype(np.int16)
    nibabel.Nifti1Image(labels, nibabel.affines.from_matvec(12 * np.eye(3), (-42,) * 3)).to_filename(folder / "a.nii")
    (folder / "networks.csv").write_text("region,network\n" + "".join(f"{n},<u>{n % 2}\n" for n in range(1, 9)))
    columns = tuple(f"<em>{number}" for number in range(1, 9))
    group = consortium(
        folder / "nodes",
        frame,
        {FEATURES: x, "alff": FeatureSet(tuple(frame.participant_id), columns, alff)},
        policy={"allow_full_width": True},
        name="<img src=http://example.invalid/x onerror=alert(1)>",
        synthetic=True,
        components=5,
        regions={"atlas": folder / "a.nii", "networks": folder / "networks.csv"},
    )
    results = group.run_and_report()
    write_outputs(results, folder / "deep" / "out")
    return Audit(frame, group, results, folder / "deep" / "out")


@pytest.fixture(scope="session")
def private(tmp_path_factory):
    """A run in dp mode, with a site effect far beyond any noise."""
    rng, folder = np.random.default_rng(2), tmp_path_factory.mktemp("private")
    frame = people(rng, (300, 320, 340))
    x = embeddings(rng, frame, 8, site=2, diagnosis=0)
    group = consortium(folder / "nodes", frame, x, policies={"S0": {"dp": {"epsilon": 9}}}, dp={"epsilon": 4})
    write_outputs(results := group.run_and_report(), folder)
    return Audit(frame, group, results, folder)


def changed(results, name, **columns):
    return results.model_copy(update={"tables": results.tables | {name: [r | columns for r in results.tables[name]]}})
