"""AFNI's files of named matrices are features, and no time series."""

import pytest

from fedaudit.errors import InputError
from fedaudit.inputs.feature_tables import read_features
from fedaudit.inputs.timeseries import read_series
from tests.inputs.test_connectivity import IDS, LABELS, NAMES, R, assert_holds


def write(folder, suffix, matrices, names=None):
    def line(cells):
        return "\t".join(f" {cell:>10} " for cell in cells)

    for person, participant in enumerate(IDS):
        lines = ["# 5  # Number of network ROIs", f"# {len(matrices)}  # Number of netcc matrices"]
        if names:
            lines += ["# WITH_ROI_LABELS", line(names)]
        lines.append(line(LABELS))
        for name, everyones in matrices.items():
            lines += [f"# {name}", *map(line, everyones[person])]
        (folder / f"{participant}{suffix}").write_text("\n".join(lines) + "\n")


@pytest.mark.parametrize("suffix", [".netcc", ".1D"])
@pytest.mark.parametrize("names", [None, NAMES])
@pytest.mark.parametrize("others", [{}, {"FZ": 2 * R}])
def test_the_correlations_are_features_and_no_series(tmp_path, suffix, names, others):
    write(tmp_path, suffix, {"CC": R, **others}, names)
    assert "CC is read" in assert_holds(tmp_path / f"{{id}}{suffix}", names or LABELS)
    with pytest.raises(InputError, match="holds a connectivity matrix"):
        read_series(tmp_path / f"sub-01{suffix}")


def test_another_matrix_is_chosen_by_its_name(tmp_path):
    write(tmp_path, ".grid", {"NT": R, "FA": 2 * R})
    with pytest.raises(InputError, match=r"AFNI's matrices NT.*FA.*as in sub-01.grid:NT"):
        read_features(tmp_path / "{id}.grid", IDS)
    assert "FA is read" in assert_holds(tmp_path / "{id}.grid:FA", LABELS, 2 * R)


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    write(tmp_path, ".netcc", {"CC": R[:, :4]})
    with pytest.raises(InputError, match="cut short"):
        read_features(tmp_path / "{id}.netcc", IDS)
