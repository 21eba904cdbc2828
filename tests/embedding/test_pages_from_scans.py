"""From `init site` to a report from NIfTI scans, by the commands and settings on the manual's pages.

The scans are synthetic, and the atlas is the real one. Nothing is downloaded: each operator's cache is filled
beforehand, as at a site that is offline, with small random weights in the place of BrainLM's.
"""

import json
import re
import shutil
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import tomli_w
from scipy.ndimage import center_of_mass
from scipy.signal import periodogram
from scipy.spatial.distance import pdist
from skbio.stats.distance import DistanceMatrix, permanova

from fedaudit.embedding.encoders import builtin
from fedaudit.embedding.encoders.weights import untrained
from fedaudit.processes import free_port
from tests.embedding.encoders.checkpoints import write_transformers
from tests.embedding.scans.images import grid_of, save
from tests.enrolment.pages import NODES, ROOT, Person, steps

SITES = [site for sites in NODES.values() for site in sites]
PEOPLE = 12
FRAMES = 124
TR = 2.0
GRID = grid_of((3, 3, 3), (100, 120, 100), (-100, -130, -80))


def first_block(page, language):
    return re.search(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.S | re.M)[1]


def commands(block, *starts):
    return "\n".join(line for line in block.splitlines() if line.startswith(starts))


def enter(person, block):
    """Set a block's keys in the person's file, which may lack its tables."""

    def merged(table, changes):
        for key, value in changes.items():
            table[key] = merged(table.get(key, {}), value) if isinstance(value, dict) else value
        return table

    path = person.folder / person.settings
    path.write_text(tomli_w.dumps(merged(tomllib.loads(path.read_text()), tomllib.loads(block))))


def split_before(blocks, command):
    place = next(place for place, (_, text) in enumerate(blocks) if f"fedaudit {command} " in text)
    return blocks[:place], blocks[place:]


def values_at(millimetres, signals):
    return 1000 + signals[0] + millimetres / 40 @ signals[1:]


def centroids(atlas):
    image = nib.load(atlas)
    labels = np.rint(image.get_fdata())
    return nib.affines.apply_affine(image.affine, center_of_mass(labels > 0, labels, np.unique(labels)[1:]))


def write_site(folder, site, rng):
    """ADHD-200's columns and fMRIPrep's names. Returns each scan's signals, as (people, 4, frames).

    A scan is one signal plus three that grow along the axes. So a region's mean is the scan's value at its centroid.
    """
    ids = [f"{SITES.index(site) + 1}{number:06d}" for number in range(PEOPLE)]
    columns = {"ScanDir ID": ids, "Gender": [0, 1] * 6, "Age": rng.uniform(8, 20, PEOPLE), "DX": [0] * 6 + [1] * 6}
    pd.DataFrame(columns).to_csv(folder / f"{site}_phenotypic.csv", index=False)
    signals = (1 + SITES.index(site) / 4) * rng.standard_normal((PEOPLE, 4, FRAMES))
    voxels = nib.affines.apply_affine(GRID[1], np.moveaxis(np.indices(GRID[0]), 0, -1))
    for person, signal in zip(ids, signals, strict=True):
        func = folder / f"derivatives/fmriprep/sub-{person}/func"
        func.mkdir(parents=True)
        name = f"sub-{person}_task-rest_space-MNI152NLin6Asym_desc-preproc_bold"
        save(func / f"{name}.nii.gz", values_at(voxels, signal), GRID)
        (func / f"{name}.json").write_text(json.dumps({"RepetitionTime": TR}))
    return signals


def fill_cache(person, shared):
    cache = person.folder / "home/.cache/fedaudit"
    (person.folder / "home").chmod(0o755)
    shutil.copytree(shared / "models/atlas", cache / "atlas")
    small = builtin.PUBLISHED["old_13M"].model_copy(update={"hidden_size": 8, "num_hidden_layers": 1})
    write_transformers(cache / "old_13M", small.model_dump(), untrained(small, 0))


def follow_the_pages(folder, shared, rng, with_models):
    """Returns the coordinator, the operators, and the signal of each scan by site."""
    coordinator = Person(
        folder / "coordinator", "adhd/study.toml", {"audit.example.org:9443": f"127.0.0.1:{free_port()}"}
    )
    operators = {
        node: Person(folder / node, f"{node}/site.toml", {"kki": node, "KKI": sites[0]})
        for node, sites in NODES.items()
    }
    start_study, *later = steps("coordinator.md")
    invite, [(_, serve)] = split_before([block for step in later for block in step], "serve")
    (one_site, several_sites, *in_first_step), *later = steps("site.md")
    # Scans take the place of the page's ready series.
    blocks = [
        (language, re.sub(r"^(timeseries|tr) = .*\n", "", text, flags=re.M))
        for step in [in_first_step, *later]
        for language, text in step
    ]
    prepare, take_part = split_before(blocks, "node")
    embedding = first_block("embedding.md", "sh")
    fetch = [("sh", commands(embedding, "fedaudit fetch"))]
    embed = [("sh", commands(embedding, "fedaudit embed"))]

    signals = {}
    coordinator.follow(start_study)
    if with_models:
        enter(coordinator, first_block("embedding.md", "toml"))
    for node, operator in operators.items():
        for site in NODES[node]:
            signals[site] = write_site(operator.folder, site, rng)
        fill_cache(operator, shared)
        operator.follow([several_sites if NODES[node][1:] else one_site])
        (operator.folder / "derivatives").rename(operator.folder / node / "derivatives")
        enter(operator, first_block("scans.md", "toml"))
        shutil.copy(operator.folder / node / f"{node}.request.json", coordinator.folder)
    coordinator.follow(invite)
    for operator in operators.values():
        shutil.copy(coordinator.folder / "adhd/invitation.json", operator.folder)
        operator.words["CODE"] = re.search(r"Approval code: (\S+)", coordinator.said)[1]

    with ThreadPoolExecutor(len(operators)) as pool:
        list(pool.map(lambda operator: operator.follow(fetch, prepare, embed), operators.values()))
        serving = coordinator.start(serve)
        try:
            assert any(line.startswith("Waiting for") for line in serving.stdout)
            list(pool.map(lambda operator: operator.follow(take_part), operators.values()))
            coordinator.finish(serving)
        finally:
            serving.terminate()
    return coordinator, operators, signals


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        Path(name).chmod(0o755)
        yield Path(name)


def pseudo_f(rows, sites):
    return permanova(DistanceMatrix(pdist(rows)), list(sites), permutations=0)["test statistic"]


@pytest.mark.slow
@pytest.mark.parametrize("with_models", [False, True])
def test_the_pages_lead_from_scans_to_a_report(with_models, folder, shared, rng):
    coordinator, operators, signals = follow_the_pages(folder, shared, rng, with_models)
    assert (coordinator.folder / "results/report.html").is_file()
    for node, operator in operators.items():
        assert (operator.folder / node / "out/report.html").is_file()
        runs = PEOPLE * len(NODES[node])
        assert f"Usable: {runs} of {runs} runs" in operator.said

    results = json.loads((coordinator.folder / "results/results.json").read_text())
    table = pd.DataFrame(results["tables"]["permanova"])
    table = table.query("term == 'site' and harmonization == 'none' and rows == 'all' and adjusted_for == 'none'")
    found = dict(zip(table.features, table.pseudo_f, strict=True))
    regions = centroids(shared / "models/atlas/A424+2mm.nii.gz")
    hertz, power = periodogram([values_at(regions, scan) for site in signals.values() for scan in site], 1 / TR)
    alff = np.sqrt(power[..., (hertz >= 0.01) & (hertz <= 0.08)]).mean(axis=-1)
    assert results["n_participants"] == len(alff)
    assert found["alff"] == pytest.approx(pseudo_f(alff, np.repeat(list(signals), PEOPLE)), rel=1e-7)
    if with_models:
        assert found["brainlm"] > 0 and found["brainlm_untrained"] > 0
