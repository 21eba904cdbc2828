"""A connectivity matrix for each person gives its upper triangle, however it was saved."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import skbio
from scipy.spatial.distance import pdist, squareform

import fedaudit
from fedaudit.errors import InputError
from fedaudit.inputs.feature_tables import read_features
from tests.inputs.binary_files import WRITERS, save_v7

IDS = ["sub-01", "sub-02", "sub-03"]
NAMES = ["7Net_LH-1", "7Net_LH-2", "7Net_RH-1", "Amygdala", "Pons"]
NUMBERS = ["1", "2", "3", "4", "5"]
LABELS = ["2001", "2002", "2101", "2102", "4001"]


def correlations(n_people, n_regions=5):
    series = np.random.default_rng(0).normal(size=(n_people, n_regions, 30))
    return np.array([np.corrcoef(run) for run in series]).round(6)


R = correlations(3)


def triangles(matrices):
    return np.array([squareform(matrix, checks=False) for matrix in matrices])


def assert_holds(path, regions, matrices=R, ids=IDS):
    features = read_features(path, ids)
    found = pd.DataFrame(features.values, columns=features.columns)
    pairs = [f"{a}~{b}" for a, b in combinations(regions, 2)]
    assert sorted(features.columns) == sorted(pairs)
    assert np.array_equal(found[pairs], triangles(matrices))
    return " ".join(features.account)


def frame(matrix, names=NAMES):
    return pd.DataFrame(matrix, index=names, columns=names)


def with_diagonal(matrix, value):
    return np.where(np.eye(len(matrix), dtype=bool), value, matrix)


def xcpd(path, matrix):
    frame(matrix).to_csv(path, sep="\t", index_label="Node", na_rep="n/a")


def dpabi(path, matrix):
    lines = ["".join(f"{value:25.16e}\t" for value in row) for row in matrix]
    path.write_text("\r\n".join(lines).replace("inf", "Inf").replace("nan", "NaN"))


def r_write_csv(path, matrix):
    columns = [name.replace("7", "X7").replace("-", ".") for name in NAMES]
    frame(matrix).set_axis(columns, axis=1).to_csv(path, quoting=2, na_rep="NA")


TEXT = {
    "XCP-D": (xcpd, NAMES),
    "DPABI": (dpabi, NUMBERS),
    "savetxt": (np.savetxt, NUMBERS),
    "savetxt with a header": (lambda path, m: np.savetxt(path, m, header=" ".join(NAMES)), NAMES),
    "a title": (lambda path, m: path.write_text("Resting state\n" + frame(m).to_csv()), NAMES),
    "FSL's VEST": (lambda path, m: np.savetxt(path, m, header="/NumWaves 5\n/Matrix", comments=""), NUMBERS),
    "write.csv": (r_write_csv, NAMES),
    "write.table": (lambda path, m: frame(m).to_csv(path, sep=" ", index_label=False, na_rep="NA"), NAMES),
    "bare": (lambda path, m: frame(m).to_csv(path, header=False, index=False), NUMBERS),
    "header": (lambda path, m: frame(m).to_csv(path, index=False), NAMES),
    "row labels": (lambda path, m: frame(m).to_csv(path, header=False), NAMES),
    "row numbers": (lambda path, m: frame(m).reset_index(drop=True).to_csv(path), NAMES),
    "atlas labels": (lambda path, m: frame(m, list(map(float, LABELS))).to_csv(path), LABELS),
    "decimal commas": (lambda path, m: frame(m).to_csv(path, sep=";", decimal=","), NAMES),
    "rows in another order": (lambda path, m: frame(m)[::-1].to_csv(path), NAMES),
}


def saved(folder, save=xcpd, matrices=R):
    for participant, matrix in zip(IDS, matrices, strict=True):
        save(folder / f"{participant}.txt", matrix)
    return folder / "{id}.txt"


@pytest.mark.parametrize("diagonal", [1, 0, np.nan, np.inf])
@pytest.mark.parametrize("kind", TEXT)
def test_text(tmp_path, kind, diagonal):
    save, regions = TEXT[kind]
    account = assert_holds(saved(tmp_path, save, [with_diagonal(matrix, diagonal) for matrix in R]), regions)
    assert "a symmetric matrix of 5 regions" in account


@pytest.mark.parametrize("kind", ["XCP-D", "savetxt", "bare", "write.csv", "decimal commas"])
@pytest.mark.parametrize("blank", [0, np.nan])
@pytest.mark.parametrize("half", ["upper", "lower"])
def test_one_triangle(tmp_path, kind, blank, half):
    save, regions = TEXT[kind]
    is_filled = np.tri(5, dtype=bool).T if half == "upper" else np.tri(5, dtype=bool)
    assert f"the {half} triangle" in assert_holds(saved(tmp_path, save, np.where(is_filled, R, blank)), regions)


def test_a_bare_triangle_without_its_diagonal_is_not_taken_for_a_smaller_matrix(tmp_path):
    pattern = saved(tmp_path, TEXT["bare"][0], np.where(np.tri(5, k=-1, dtype=bool), R, np.nan))
    with pytest.raises(InputError, match="whether its last numbers are the diagonal"):
        read_features(pattern, IDS)


@pytest.mark.parametrize("kind", ["XCP-D", "savetxt", "bare"])
def test_counts_of_streamlines_are_no_labels(tmp_path, kind):
    save, regions = TEXT[kind]
    counts = [squareform(np.arange(10) * 7 + start) for start in (3, 4, 5)]
    assert_holds(saved(tmp_path, save, counts), regions, counts)


def test_counts_that_rise_from_person_to_person_are_no_row_numbers(tmp_path):
    ids = [f"sub-{number}" for number in range(6)]
    counts = [squareform(np.arange(10) * 7 + start) for start in range(6)]
    np.savez(tmp_path / "x.npz", ids=ids, counts=counts)
    assert_holds(tmp_path / "x.npz", NUMBERS, counts, ids)


def test_regions_are_joined_by_name(tmp_path):
    pattern = saved(tmp_path)
    frame(R[1]).iloc[::-1, ::-1].to_csv(tmp_path / "sub-02.txt")
    assert_holds(pattern, NAMES)
    frame(R[1], [*NAMES[:4], "Vermis"]).to_csv(tmp_path / "sub-02.txt")
    with pytest.raises(InputError, match="lacks the feature 7Net_LH-1~Pons"):
        read_features(pattern, IDS)


def test_rounding_is_no_asymmetry_but_direction_is(tmp_path):
    assert_holds(saved(tmp_path, matrices=R + np.tri(5, k=-1) * 0.001), NAMES)
    directed = R.copy()
    directed[1, 4, 3] += 0.05
    with pytest.raises(InputError, match=r"sub-02.txt is square but not symmetric: the pair Amygdala~Pons.*flatten"):
        read_features(saved(tmp_path, matrices=directed), IDS)


@pytest.mark.parametrize("shape", [(6, 6), (7, 6), (6, 7)])
@pytest.mark.parametrize(("suffix", "save"), [("npy", np.save), ("txt", np.savetxt)])
def test_tokens_are_not_halved(tmp_path, rng, shape, suffix, save):
    save(tmp_path / f"sub-01.{suffix}", 1000 + rng.normal(size=shape))
    with pytest.raises(InputError, match="pool"):
        read_features(tmp_path / f"{{id}}.{suffix}", IDS)


def without_pons(matrix):
    matrix = matrix.copy()
    matrix[4] = matrix[:, 4] = np.nan
    return matrix


def test_a_region_that_is_missing_is_zero_and_is_named(tmp_path):
    matrices = [R[0], without_pons(R[1]), R[2]]
    account = assert_holds(saved(tmp_path, matrices=matrices), NAMES, np.nan_to_num(matrices))
    assert "n/a for the regions Pons" in account


def test_a_region_that_one_run_lacks_comes_from_the_other(tmp_path):
    xcpd(tmp_path / "sub-01_run-1.tsv", R[0])
    xcpd(tmp_path / "sub-01_run-2.tsv", without_pons(R[1]))
    account = assert_holds(tmp_path / "{id}_run-*.tsv", NAMES, [np.nanmean([R[0], without_pons(R[1])], axis=0)])
    assert "averaged" in account and "Pons." not in account


def test_an_empty_matrix_leaves_its_person_out_and_one_empty_pair_is_an_error(tmp_path):
    matrices = R.copy()
    matrices[1] = np.nan
    assert read_features(saved(tmp_path, matrices=matrices), IDS).ids == ("sub-01", "sub-03")
    matrices[2, 3, 4] = matrices[2, 4, 3] = np.nan
    with pytest.raises(InputError, match="sub-03 has no usable number in column Amygdala~Pons"):
        read_features(saved(tmp_path, matrices=matrices), IDS)


@pytest.mark.parametrize("name", WRITERS)
def test_binary_files(tmp_path, name):
    save = WRITERS[name]
    for participant, matrix in zip(IDS, R, strict=True):
        save(tmp_path / f"{participant}_{name}", {"ROICorrelation_FisherZ": with_diagonal(matrix, np.inf)})
    assert_holds(tmp_path / f"{{id}}_{name}", NUMBERS)
    save(tmp_path / name, {"roi_names": NAMES, "sub_1": R[0], "sub_2": R[1], "sub_3": R[2]})
    assert_holds(tmp_path / name, NAMES)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("n_people", [3, 5])
@pytest.mark.parametrize("axis", [0, 2])
def test_a_stack_in_either_order(tmp_path, name, n_people, axis):
    ids = [f"sub-{number}" for number in range(n_people)]
    matrices = correlations(n_people)
    WRITERS[name](tmp_path / name, {"ids": ids, "labels": NAMES, "fc": np.moveaxis(matrices, 0, axis)})
    assert_holds(tmp_path / name, NAMES, matrices, ids)


def test_conns_results(tmp_path):
    """Its targets are the sources and then some more."""
    z = np.array([np.column_stack([with_diagonal(matrix, np.nan), np.full(5, 0.3)]) for matrix in R])
    others = {"names": NAMES, "names2": [*NAMES, "Grey Matter"], "DOF": 88.0, "SE": np.full((1, 6), 0.1)}
    for number, matrix in enumerate(z, 1):
        save_v7(tmp_path / f"resultsROI_Subject00{number}_Condition001.mat", {"Z": matrix, **others})
    assert_holds(tmp_path / "resultsROI_Subject{id}_Condition001.mat", NAMES)
    save_v7(tmp_path / "resultsROI_Condition001.mat", {"Z": np.moveaxis(z, 0, 2), **others})
    (tmp_path / "resultsROI_Condition001.ids.txt").write_text("\n".join(IDS))
    assert_holds(tmp_path / "resultsROI_Condition001.mat", NAMES)


def test_the_audit_of_a_stack_agrees_with_scikit_bio(rng):
    people = pd.DataFrame(
        {
            "site": np.repeat(["A", "B", "C"], 24),
            "age": rng.uniform(20, 60, 72),
            "sex": np.tile(["F", "F", "M", "M"], 18),
            "diagnosis": np.tile(["control", "patient"], 36),
        }
    )
    matrices = correlations(72)
    audit = fedaudit.audit(people, {"fc": matrices}, analyses=["permanova"])
    distances = skbio.DistanceMatrix(pdist(triangles(matrices)))
    expected = skbio.stats.distance.permanova(distances, people["site"].tolist(), permutations=0)["test statistic"]
    sites = audit.tables["permanova"].query("term == 'site' and harmonization == 'none'")
    assert sites.pseudo_f.iloc[0] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("shape", [(5, 6), (5, 8), (8, 5)])
@pytest.mark.parametrize("form", ["bare", "corner", "no corner", "npy"])
def test_further_targets_beside_the_block_are_passed_over(tmp_path, shape, form):
    matrices = correlations(3, 8)
    suffix = "npy" if form == "npy" else "csv"
    for participant, matrix in zip(IDS, matrices, strict=True):
        table = frame(with_diagonal(matrix, np.nan), [*NAMES, "a", "b", "c"]).iloc[: shape[0], : shape[1]]
        path = tmp_path / f"{participant}.{suffix}"
        if form == "npy":
            np.save(path, table)
        elif form == "bare":
            np.savetxt(path, table, delimiter=",")
        else:
            table.to_csv(path, index_label="Node" if form == "corner" else False)
    regions = NAMES if "corner" in form else NUMBERS
    assert "beside the symmetric block" in assert_holds(tmp_path / f"{{id}}.{suffix}", regions, matrices[:, :5, :5])
