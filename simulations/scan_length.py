"""Does scan length give the site away? An untrained BrainLM on the real ADHD-200 series, through the whole audit.

    python simulations/scan_length.py lengths FOLDER
    python simulations/scan_length.py scaling FOLDER

FOLDER holds participants.tsv, the Athena pipeline's AAL series in timeseries/, and aal_mask_pad.nii.gz, whose
centroids serve as coordinates. The model is the small old_13M with random weights, so no figure here says anything
about the pretrained one.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w

from fedaudit.config.embedding import LocalEmbedding
from fedaudit.config.site import Imaging
from fedaudit.embedding.scaling import POOLED_FRAMES, SCALING_FILE, Scaling
from fedaudit.results.schema import Results
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.simulate import simulate
from fedaudit.terminal import Terminal

UNTRAINED = {"name": "old_13M", "untrained": True, "size": "small"}
FRAMES = 60


def audit(data: Path, work: Path, out: str, *, in_process: bool, **embedding: object) -> Results:
    study = work / "study.toml"
    study.write_text(tomli_w.dumps({"features": [*embedding["models"]], "embedding": {"atlas": "AAL", **embedding}}))
    local = LocalEmbedding(atlas=data / "aal_mask_pad.nii.gz", cache=work / "cache")
    series = f"{data}/timeseries/sfnwmrda{{id}}_*.1D.gz"
    pooled = Pooled(data / "participants.tsv", series, study=study, imaging=Imaging(embedding=local))
    with Terminal() as terminal:
        return simulate(pooled, work / out, terminal, in_process=in_process, report=False)


def show(results: Results) -> None:
    settings = results.study.embedding
    tested = [site.n_test for site in results.sites]
    print(
        f"\nframes = {settings.frames}, scaling = {settings.scaling}: {results.n_participants} participants, "
        f"{results.rounds} rounds. Site accuracy, where the majority rate is {max(tested) / sum(tested):.1%}:"
    )
    rows = pd.DataFrame(results.tables["classifiers"]).query("target == 'site' and harmonization == 'none'")
    print(rows.pivot(index="features", columns="classifier", values="accuracy").to_string(float_format="{:.1%}".format))


def lengths(data: Path, work: Path) -> None:
    models = {"untrained": UNTRAINED, "untrained_noise": UNTRAINED | {"noise": True}}
    for frames in ("native", FRAMES):
        show(audit(data, work, str(frames), in_process=True, models=models, frames=frames, scaling="scan"))


def scaling(data: Path, work: Path) -> None:
    """The default scaling over Flower, beside NumPy's quantiles of the pooled series."""
    results = audit(data, work, "out", in_process=False, models={"untrained": UNTRAINED}, frames=FRAMES)
    show(results)
    people = pd.read_csv(data / "participants.tsv", sep="\t", dtype=str).dropna()
    assert len(people) == results.n_participants
    files = [next(data.glob(f"timeseries/sfnwmrda{participant}_*")) for participant in people.participant_id]
    runs = [np.loadtxt(file, skiprows=1, usecols=range(2, 118))[:FRAMES] for file in files]
    pooled = np.vstack([np.where(np.ptp(run, axis=0), run - run.mean(axis=0), np.nan)[:POOLED_FRAMES] for run in runs])
    lower, median, upper = np.nanpercentile(pooled, [25, 50, 75], axis=0)
    iqr = upper - lower
    ours = Scaling.read(work / "out" / SCALING_FILE)
    print(f"Largest difference from NumPy over {len(iqr)} regions, as a share of the region's IQR:")
    print(f"  median {np.max(abs(ours.median - median) / iqr):.1e}, IQR {np.max(abs(ours.iqr - iqr) / iqr):.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["lengths", "scaling"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        {"lengths": lengths, "scaling": scaling}[arguments.what](arguments.folder.absolute(), Path(scratch))
