import nibabel as nib
import numpy as np
import pytest
from nilearn.image import resample_img

from fedaudit.config.scans import Preprocessing
from fedaudit.embedding.scans import read_run
from fedaudit.inputs.scans import UnusableScan
from tests.embedding.scans.images import GRIDS, SMALL, ball, noise

AS_IS = Preprocessing()
STANDARD = GRIDS["2 mm LAS"]


def on_standard_grid(path, interpolation):
    return resample_img(path, STANDARD[1], STANDARD[0], interpolation=interpolation).get_fdata()


@pytest.mark.parametrize("name", ["2 mm RAS", "3 mm LAS"])
def test_equals_nilearn_with_the_mask_applied_last(name, atlas, make_run, rng):
    grid = GRIDS[name]
    run = make_run(noise(rng, grid, 2), grid, "bold.nii", mask=ball(grid, 60))
    volume = read_run(run, atlas, AS_IS, volume=True).volume
    expected = np.moveaxis(on_standard_grid(run.bold, "linear"), -1, 0) * on_standard_grid(run.mask, "nearest")
    assert (volume.shape, volume[:].dtype) == ((2, 91, 109, 91), np.float32)
    np.testing.assert_allclose(volume[:], expected, rtol=1e-5, atol=0)
    assert volume.values.size == np.count_nonzero(expected)


@pytest.mark.parametrize("background", [0, np.nan])
def test_a_masked_scan_on_the_grid_comes_back_unchanged(background, atlas, make_run, rng):
    data = noise(rng, STANDARD, 3)
    data[~ball(STANDARD, 60)] = background
    data[45, 60, 40, 1] = background
    volume = read_run(make_run(data, STANDARD, "bold.nii"), atlas, AS_IS, volume=True).volume
    np.testing.assert_array_equal(volume[1:3], np.nan_to_num(np.moveaxis(data, -1, 0)[1:3]))


@pytest.mark.parametrize("frames", [3, 20])
def test_the_study_length_starts_after_the_dummies(frames, atlas, make_run, data):
    run = make_run(data, mask=ball(SMALL, 18))
    whole = read_run(run, atlas, AS_IS, volume=True)
    part = read_run(run, atlas, Preprocessing(dummy_frames=2), frames=frames, volume=True)
    assert (len(whole.volume), len(part.volume)) == (30, frames)
    np.testing.assert_array_equal(part.volume.values, whole.volume.values[2 : 2 + frames])
    np.testing.assert_array_equal(part.series, whole.series[2:])


def test_an_unmasked_scan_gives_series_but_no_volume(atlas, make_run, rng):
    grid = GRIDS["3 mm RAS"]
    data = noise(rng, grid, 2)
    for _ in ("no zeros at all", "zeros beyond the field of view"):
        run = make_run(data, grid, "bold.nii")
        assert read_run(run, atlas, AS_IS).quality.coverage == 1
        with pytest.raises(UnusableScan, match="SwiFT: it has neither a brain mask nor"):
            read_run(run, atlas, AS_IS, volume=True)
        data[:, :, :10] = 0


def test_a_demeaned_scan_gives_no_volume(atlas, make_run, data):
    run = make_run((data - data.mean(axis=-1, keepdims=True)) * ball(SMALL, 18)[..., None])
    with pytest.raises(UnusableScan, match="SwiFT: it is demeaned"):
        read_run(run, atlas, AS_IS, volume=True)


def test_a_mask_in_another_place_is_refused(atlas, make_run, data):
    run = make_run(data, mask=ball(SMALL, 18))
    nib.Nifti1Image(np.ones((4, 4, 4)), nib.affines.from_matvec(np.eye(3), (500, 0, 0))).to_filename(run.mask)
    with pytest.raises(UnusableScan, match="empty in the brain"):
        read_run(run, atlas, AS_IS, volume=True)
