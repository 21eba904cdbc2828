import re

import pytest

from fedaudit.config.scans import Scans
from fedaudit.errors import InputError
from fedaudit.inputs.patterns import files_account, find_files
from fedaudit.inputs.scans import find_runs

IDS = [f"sub-{number:02d}" for number in range(1, 9)]


def plant(folder, form, numbers=range(1, 9)):
    """Make a file for each number, and return them by participant."""
    paths = {f"sub-{number:02d}": folder / form.format(f"{number:02d}") for number in numbers}
    for path in paths.values():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return {participant: [path] for participant, path in paths.items()}


def suggestion(error):
    return re.search("such as '(.*?)'", str(error.value))[1]


@pytest.mark.parametrize("pattern", ["*{id}*", "*{id}*.txt"])
@pytest.mark.parametrize(
    "form", ["sub-{}_run-1.txt", "sub-{}_layer-3.txt", "layer_3_{}.txt", "block_3_{}.txt", "UM_1_{}_rest_2.txt"]
)
def test_another_number_in_a_name_is_no_id(tmp_path, pattern, form):
    theirs = plant(tmp_path, form)
    plant(tmp_path, form, range(80, 84))
    assert find_files(pattern, IDS, tmp_path) == theirs


def test_a_pattern_may_put_the_id_after_any_word(tmp_path):
    theirs = plant(tmp_path, "run_{}.txt")
    assert find_files("run_{id}.txt", IDS, tmp_path) == theirs


def test_two_numbers_that_could_each_be_the_id_are_refused(tmp_path):
    theirs = plant(tmp_path, "x_{}_1.txt")
    for block in range(2, 9):
        plant(tmp_path, f"x_{{}}_{block}.txt")
    with pytest.raises(InputError, match="which number"):
        find_files("*{id}*", IDS, tmp_path)
    assert find_files("x_{id}_1.txt", IDS, tmp_path) == theirs


UNLIKE = [
    ("{id}_*.tsv", "sub-{}_task-rest_run-1_timeseries.tsv", "sub-{}_task-nback_run-1_timeseries.tsv"),
    ("{id}_*.tsv", "sub-{}_desc-36P_timeseries.tsv", "sub-{}_desc-gsr_timeseries.tsv"),
    ("{id}_*.tsv", "sub-{}_seg-Gordon_stat-mean.tsv", "sub-{}_seg-Glasser_stat-mean.tsv"),
    ("{id}/*/*.tsv", "sub-{0}/ses-pre/sub-{0}.tsv", "sub-{0}/ses-post/sub-{0}.tsv"),
    ("*/*_{id}_rois.1D", "filt_global/Pitt_{}_rois.1D", "nofilt_global/Pitt_{}_rois.1D"),
    ("*mrda{id}_*", "sfnwmrda{}_session_1_rest_1.1D", "snwmrda{}_session_1_rest_1.1D"),
    ("*/ROISignals_{id}.mat", "ROISignals_FunImgARWS/ROISignals_{}.mat", "ROISignals_FunImgARWSF/ROISignals_{}.mat"),
    ("{id}_*.npy", "{}_layer_11.npy", "{}_layer_6.npy"),
    ("{id}_*.npy", "{}_cls.npy", "{}_mean.npy"),
]
UNLIKE_FOR_ONE_PERSON = [
    ("{id}_*.tsv", "sub-{}_ses-1_run-1.tsv", "sub-{}_ses-2_run-1.tsv"),
    ("{id}_*", "{}_session_1_rest_1.1D", "{}_session_2_rest_1.1D"),
    ("{id}*.txt", "{}.txt", "{}_old.txt"),
    ("{id}.*", "{}.txt", "{}.mat"),
]


@pytest.mark.parametrize(("pattern", "usual", "other"), UNLIKE + UNLIKE_FOR_ONE_PERSON)
def test_unlike_files_are_not_averaged_and_the_suggested_pattern_parts_them(tmp_path, pattern, usual, other):
    theirs = plant(tmp_path, usual)
    plant(tmp_path, other, [7, 8])
    with pytest.raises(InputError, match="differ in more than the run") as error:
        find_files(pattern, IDS, tmp_path)
    assert find_files(suggestion(error), IDS, tmp_path) == theirs


@pytest.mark.parametrize(("pattern", "usual", "other"), UNLIKE)
def test_people_with_one_file_each_must_have_the_same_kind(tmp_path, pattern, usual, other):
    theirs = plant(tmp_path, usual, range(1, 7))
    plant(tmp_path, other, [7, 8])
    with pytest.raises(InputError, match="different kinds") as error:
        find_files(pattern, IDS, tmp_path)
    assert find_files(suggestion(error), IDS, tmp_path) == theirs


def test_the_suggested_pattern_keeps_every_site(tmp_path):
    theirs = plant(tmp_path, "Pitt_{}_aal.1D", range(1, 5)) | plant(tmp_path, "Yale_{}_aal.1D", range(5, 9))
    plant(tmp_path, "Pitt_{}_ho.1D", [1])
    with pytest.raises(InputError, match="aal, ho") as error:
        find_files("*_{id}_*", IDS, tmp_path)
    assert find_files(suggestion(error), IDS, tmp_path) == theirs


@pytest.mark.parametrize(
    "runs",
    [
        ("task-rest_dir-AP_run-1", "task-rest_dir-PA_run-2"),
        ("task-rest", "task-rest_run-2"),
        ("session_1_rest_1_aal", "session_1_rest_2_aal"),
        ("rfMRI_REST1_LR", "rfMRI_REST2_RL"),
        ("run1", "run2"),
        ("1", "2"),
    ],
)
def test_runs_are_averaged_and_the_account_says_so(tmp_path, runs):
    plant(tmp_path, f"sub-{{}}_{runs[0]}.txt")
    plant(tmp_path, f"sub-{{}}_{runs[1]}.txt", [2])
    files = find_files("{id}_*", IDS, tmp_path)
    assert [len(files[participant]) for participant in IDS] == [1, 2, 1, 1, 1, 1, 1, 1]
    assert "1 to 2 files each, which are taken as runs and averaged" in files_account(files)


def test_people_may_differ_in_site_and_session(tmp_path):
    theirs = plant(tmp_path, "Pitt_{}_session_1_rest_1.1D", [1, 2]) | plant(tmp_path, "UM_{}_session_2_rest_3.1D", [7])
    assert find_files("*_{id}_ses*", IDS, tmp_path) == theirs
    assert files_account(theirs) == (
        "Each participant has one file. The names say rest. The session is not the same for everyone."
    )


def test_any_averages_what_it_matches_and_nothing_else(tmp_path):
    for session in ("pre", "post"):
        plant(tmp_path, f"{session}/{{}}_ses-{session}_task-rest.txt")
    assert len(find_files("{any}/{id}_ses-{any}_*", IDS, tmp_path)["sub-03"]) == 2
    plant(tmp_path, "pre/{}_ses-pre_task-nback.txt", [3])
    with pytest.raises(InputError, match="task-nback, task-rest"):
        find_files("{any}/{id}_ses-{any}_*", IDS, tmp_path)


def test_runs_that_xcp_d_joined_are_left_out(tmp_path):
    for run in ("_run-1", "_run-2", ""):
        plant(tmp_path, f"sub-{{}}_task-rest{run}_seg-Gordon_stat-mean_timeseries.tsv", [1])
    assert ["run-" in path.name for path in find_files("{id}_*", IDS, tmp_path)["sub-01"]] == [True, True]


def test_one_file_under_two_spellings_of_the_id_is_refused(tmp_path):
    plant(tmp_path, "{}.txt")
    plant(tmp_path, "sub-{}.txt", [4])
    with pytest.raises(InputError, match="how the id is spelt"):
        find_files("{id}.txt", IDS, tmp_path)


@pytest.mark.parametrize(("numbers", "message"), [([8], "more than the run"), ([9], "different kinds")])
def test_scans_are_held_to_the_same_rules(tmp_path, numbers, message):
    plant(tmp_path, "{}/rest.nii")
    plant(tmp_path, "{}/rest_smoothed.nii", numbers)
    with pytest.raises(InputError, match=message):
        find_runs(Scans(folder=tmp_path, pattern="{id}/*.nii", space="MNI152NLin6Asym"), [*IDS, "9"])
