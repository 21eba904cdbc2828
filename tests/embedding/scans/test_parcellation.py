import nibabel as nib
import numpy as np
import pytest

from fedaudit.config.scans import Preprocessing
from fedaudit.embedding.scans import load_atlas, read_run
from fedaudit.errors import InputError
from tests.embedding.scans.images import GRIDS, SMALL, ball, grid_of, nilearn_series, noise, save

AS_IS = Preprocessing()


@pytest.fixture(scope="module")
def a424_files(shared):
    return shared / "models/atlas/A424+2mm.nii.gz", shared / "models/atlas/A424_Coordinates.dat"


@pytest.mark.parametrize("grid", GRIDS)
def test_a424_equals_nilearn(grid, a424_files, make_run, rng):
    run = make_run(noise(rng, GRIDS[grid], 2), GRIDS[grid], "bold.nii")
    series = read_run(run, load_atlas(*a424_files), AS_IS).series
    assert series.shape == (2, 424)
    np.testing.assert_allclose(series, nilearn_series(run.bold, a424_files[0]), rtol=1e-5)


OBLIQUE = (30, 30, 30), nib.affines.from_matvec(2.5 * nib.eulerangles.euler2mat(0.2, 0.1), (-30, -40, -30))
AXES_EXCHANGED = (
    (20, 22, 24),
    GRIDS["3 mm RAS"][1][:, [2, 0, 1, 3]] + np.outer((65, 100, 50, 0), (0, 0, 0, 1)),
)
CUT_SHORT = grid_of((20, 9, 20), (3, 3, 3), (-30.5, -30.5, -30.5))


@pytest.mark.parametrize("grid", [*GRIDS.values(), OBLIQUE, AXES_EXCHANGED, CUT_SHORT])
def test_generated_atlas_equals_nilearn(grid, atlas, atlas_file, make_run, rng):
    run = make_run(noise(rng, grid, 2), grid, "bold.nii")
    series = read_run(run, atlas, AS_IS).series
    np.testing.assert_allclose(series, nilearn_series(run.bold, atlas_file), rtol=1e-5)


def test_masked_out_voxels_count_as_zeros(atlas, atlas_file, make_run, data):
    mask = ball(SMALL, 18)
    series = read_run(make_run(data, mask=mask), atlas, AS_IS).series
    masked = nib.Nifti1Image(data * mask[..., None], SMALL[1])
    np.testing.assert_allclose(series, nilearn_series(masked, atlas_file), rtol=1e-5)


def test_a_mask_stored_the_other_way_round_is_the_same_mask(atlas, make_run, data, tmp_path):
    run = make_run(data, mask=ball(SMALL, 18))
    expected = read_run(run, atlas, AS_IS).series
    nib.as_closest_canonical(nib.load(run.mask)).to_filename(run.mask)
    np.testing.assert_array_equal(read_run(run, atlas, AS_IS).series, expected)


def test_nan_voxels_are_left_out_and_a_lost_region_keeps_its_column(atlas, atlas_file, make_run, data):
    labels = nib.load(atlas_file).get_fdata()
    data[labels == 4] = np.nan
    data[2, 2:5, 3, 5:9] = np.nan
    data[7, 3, 3, 0] = np.inf
    scan = read_run(make_run(data), atlas, AS_IS)
    data[np.isinf(data)] = np.nan
    expected = [np.zeros(30) if n == 4 else np.nanmean(data[labels == n], axis=0) for n in (2, 4, 7, 11, 30)]
    np.testing.assert_allclose(scan.series.T, expected, rtol=1e-5)
    assert scan.quality.flat_regions == 1
    assert scan.quality.coverage == pytest.approx(421 / 561, abs=1e-6)


def test_a424_takes_its_coordinates_from_the_file(a424_files):
    assert load_atlas(*a424_files).coordinates[:2].tolist() == [[14, -78, 4], [44, -64, 4]]


def test_without_a_file_coordinates_are_centroids(atlas):
    assert atlas.coordinates[atlas.labels == 11].tolist() == [[2, -2, 14]]
    np.testing.assert_allclose(atlas.coordinates[0], [-8, -10, -2])


def test_the_hash_follows_content_and_not_spelling(atlas, atlas_file, tmp_path):
    rows = [f"{n}\t{x}\t{y}\t{z}" for n, (x, y, z) in zip(atlas.labels, atlas.coordinates, strict=True)]
    table = tmp_path / "coordinates.dat"
    table.write_bytes("\r\n".join(reversed(rows)).encode("utf-8-sig"))
    labels = nib.load(atlas_file).get_fdata()
    assert load_atlas(save(tmp_path / "same.nii", labels, SMALL), table).sha256 == atlas.sha256
    labels[2, 2, 2] = 2
    assert load_atlas(save(tmp_path / "other.nii", labels, SMALL), table).sha256 != atlas.sha256


def test_unfit_atlases_are_refused(atlas_file, tmp_path, data):
    table = tmp_path / "coordinates.dat"
    table.write_text("".join(f"{label} 0 0 0\n" for label in (2, 4, 7, 11, 30, 120)))
    with pytest.raises(InputError, match="only one of the two has 120"):
        load_atlas(atlas_file, table)
    with pytest.raises(InputError, match="whole-number labels"):
        load_atlas(save(tmp_path / "blurred.nii", data[..., 0], SMALL), None)
    with pytest.raises(InputError, match=r"Cannot use the atlas .* missing"):
        load_atlas(tmp_path / "absent.nii", None)
