import subprocess
import sys

import pytest

from fedaudit.config.base import load, validate
from fedaudit.config.scans import Preprocessing, Scans
from fedaudit.errors import InputError
from fedaudit.inputs.scans import BoldRun, find_runs
from tests.embedding.scans.images import SPACE


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "study [2024]"


def plant(folder, *names):
    """Images are empty files, so a search that opened one would fail."""
    for name in names:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix:
            path.write_text('{"RepetitionTime": 0.8}' if path.suffix == ".json" else "")


def plant_layout(folder, shared, tool):
    plant(folder, *(shared / f"data/formats/layouts/{tool}.txt").read_text().split())


def find(folder, ids=("1",), **settings):
    return find_runs(Scans(folder=folder, **settings), ids)


def bold(entities, person="1"):
    session = "".join(f"{part}/" for part in entities.split("_") if part.startswith("ses-"))
    return f"sub-{person}/{session}func/sub-{person}_{entities}_bold.nii.gz"


def test_fmriprep(folder, shared):
    plant_layout(folder, shared, "fmriprep")
    with pytest.raises(InputError, match='desc = "preproc" or "smoothAROMAnonaggr"'):
        find(folder, ["10"])
    runs = find(folder, ["010", "sub-11", "1"], desc="preproc")
    assert {person: len(found) for person, found in runs.items()} == {"010": 3, "sub-11": 3, "1": 0}
    start = "sub-10/func/sub-10_task-balloonanalogrisktask_run-2"
    assert runs["010"][1] == BoldRun(
        bold=folder / f"{start}_space-MNI152NLin2009cAsym_res-2_desc-preproc_bold.nii.gz",
        space="MNI152NLin2009cAsym",
        mask=folder / f"{start}_space-MNI152NLin2009cAsym_res-2_desc-brain_mask.nii.gz",
        confounds=folder / f"{start}_desc-confounds_timeseries.tsv",
        tr=0.8,
    )
    aroma = find(folder, ["10"], space=SPACE)["10"][0]
    assert (aroma.denoised, aroma.mask, aroma.tr) == (True, None, None)


def test_xcp_d(folder, shared):
    plant_layout(folder, shared, "xcp_d")
    with pytest.raises(InputError, match=r'task = "imagery" or "rest"\n.*"denoised" or "denoisedSmoothed"'):
        find(folder)
    runs = find(folder, task="imagery", desc="denoised")["1"]
    assert [run.confounds.name for run in runs] == [f"sub-01_task-imagery_run-0{n}_motion.tsv" for n in (1, 2)]
    (rest,) = find(folder, task="rest", desc="denoised")["1"]
    assert (rest.denoised, rest.space) == (True, SPACE)


@pytest.mark.parametrize(
    ("first", "second", "setting", "choice"),
    [
        ("ses-01", "ses-02", "session", {"session": 1}),
        ("ses-pre", "ses-post", "session", {"session": "ses-pre"}),
        ("task-rest", "task-restless", "task", {"task": "rest"}),
        ("run-1", "run-1_res-2", "resolution", {"resolution": ""}),
        ("echo-1", "echo-2", "entities.echo", {"entities": {"echo": 1}}),
        ("acq-mb", "acq-sb", "entities.acq", {"entities": {"acq": "mb"}}),
    ],
)
def test_a_choice_is_listed_and_can_be_made(first, second, setting, choice, folder):
    names = [bold(f"{entities}_space-{SPACE}") for entities in (first, second)]
    plant(folder, *names)
    with pytest.raises(InputError, match=f'{setting} = ".*" or "'):
        find(folder)
    assert [run.bold for run in find(folder, **choice)["1"]] == [folder / names[0]]


def test_people_may_differ_in_session_but_not_in_task(folder):
    plant(folder, *(bold(f"ses-{n}_task-rest_dir-{d}_space-{SPACE}", n) for n in "12" for d in ("AP", "PA")))
    assert [len(runs) for runs in find(folder, ["1", "2"]).values()] == [2, 2]
    plant(folder, bold(f"task-faces_space-{SPACE}", "3"))
    with pytest.raises(InputError, match='task = "faces" or "rest"'):
        find(folder, ["1", "2", "3"])
    with pytest.raises(InputError, match=r'task = "Rest"\. The choices are "rest"'):
        find(folder, task="Rest")


def test_only_mni_space_is_taken(folder):
    plant(folder, bold("task-rest_desc-preproc"), bold("task-rest_space-T1w_desc-preproc"))
    with pytest.raises(InputError, match='in space native, "T1w"'):
        find(folder)
    with pytest.raises(InputError, match="No scan has space"):
        find(folder, space=SPACE)
    plant(folder, bold(f"task-rest_space-{SPACE}_desc-preproc"))
    assert [run.space for run in find(folder)["1"]] == [SPACE]
    with pytest.raises(InputError, match='in space "T1w"'):
        find(folder, space="T1w")


def test_a_pattern_starts_beside_the_site_file(folder):
    plant(folder, *(f"007/{day}/{name}" for day in "ab" for name in ("rest.nii", "mask.nii", "._rest.nii")))
    (folder / "site.toml").write_text(
        f'pattern = "{{id}}/*/*.nii"\nmask = "{{id}}/*/mask.nii"\nspace = "{SPACE}"\ntr = 2\ndenoised = true'
    )
    assert find_runs(load(Scans, folder / "site.toml"), ["7"])["7"] == [
        BoldRun(folder / f"007/{day}/rest.nii", SPACE, folder / f"007/{day}/mask.nii", tr=2, denoised=True)
        for day in "ab"
    ]


def test_one_mask_for_everyone(folder):
    plant(folder, "1.nii", "template.nii")
    (run,) = find(folder, pattern="{id}.nii", mask="template.nii", space=SPACE)["1"]
    assert run.mask == folder / "template.nii"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"space": None}, "do not tell their template"),
        ({"space": "Talairach"}, "starts with MNI152"),
        ({"pattern": "{id}/absent.nii"}, "No NIfTI scan"),
        ({"pattern": "{id}/rest.nii*"}, "both .nii and .nii.gz"),
        ({"pattern": "{id}/ses-*/rest.nii"}, 'session = "a" or "b"'),
        ({"mask": "{id}/absent.nii"}, "gives none"),
        ({"mask": "{id}/ses-*/rest.nii"}, "must give one mask"),
        ({"mask": "absent.nii"}, "does not exist"),
    ],
)
def test_unfit_patterns(settings, message, folder):
    plant(folder, "1/rest.nii", "1/rest.nii.gz", "1/ses-a/rest.nii", "1/ses-b/rest.nii")
    with pytest.raises(InputError, match=message):
        find(folder, **({"pattern": "{id}/rest.nii", "space": SPACE} | settings))


def test_sidecars(folder):
    plant(folder, "1.nii")
    settings = {"pattern": "{id}.nii", "space": SPACE, "tr": 3}
    for text, tr in [('{"RepetitionTime": "2.5"}', 2.5), ("{}", 3)]:
        (folder / "1.json").write_text(text, encoding="utf-8-sig")
        assert find(folder, **settings)["1"][0].tr == tr
    for text, message in [('{"RepetitionTime": 2000}', "in seconds"), ("{", "Cannot read"), ("[]", "1.json")]:
        (folder / "1.json").write_text(text)
        with pytest.raises(InputError, match=message):
            find(folder, **settings)


@pytest.mark.parametrize(
    ("kind", "table", "message"),
    [
        (Scans, {}, "give folder"),
        (Scans, {"pattern": "*.nii"}, "put {id}"),
        (Scans, {"folder": "x", "entities": {"eco": 1}}, "'echo'"),
        (Preprocessing, {"global_signal": True}, "set confounds"),
    ],
)
def test_unfit_settings(kind, table, message):
    with pytest.raises(InputError, match=message):
        validate(kind, table, None)


def test_discovery_needs_no_imaging_library():
    code = "import sys, fedaudit.inputs.scans; print({'nibabel', 'nilearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
