import gzip
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from fedaudit.config.scans import Preprocessing
from fedaudit.embedding.scans import count_frames, read_run
from fedaudit.inputs.scans import BoldRun, UnusableScan
from tests.embedding.scans.images import SMALL, SPACE, ball, nilearn_series

AS_IS = Preprocessing()


@pytest.mark.parametrize("name", ["bold.nii", "bold.nii.gz"])
@pytest.mark.parametrize("stored", ["<i2", ">i2", "u1", ">f4", "<f8"])
@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
def test_every_storage_type_reads_as_nibabel_reads_it(name, stored, kind, atlas, atlas_file, data, tmp_path):
    header = kind.header_class(endianness=">" if ">" in stored else "<")
    header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"moves the data's offset"))
    kind(data, SMALL[1], header, dtype=stored).to_filename(tmp_path / name)
    floats = nib.Nifti1Image(nib.load(tmp_path / name).get_fdata(), SMALL[1])
    series = read_run(BoldRun(tmp_path / name, SPACE, tr=2), atlas, AS_IS).series
    np.testing.assert_allclose(series, nilearn_series(floats, atlas_file), rtol=1e-10)


@pytest.mark.filterwarnings("ignore:.*no sform")
@pytest.mark.parametrize(("name", "tr"), [("functional.nii", 2.0), ("haxby_bold_25mm.nii.gz", 2.5)])
def test_real_files(name, tr, shared, atlas, atlas_file):
    path = shared / "data/formats/nifti" / name
    scan = read_run(BoldRun(path, SPACE), atlas, AS_IS)
    floats = nib.Nifti1Image(nib.load(path).get_fdata(), nib.load(path).affine)
    np.testing.assert_allclose(scan.series, nilearn_series(floats, atlas_file), rtol=1e-5)
    assert scan.quality.tr == tr


def with_header_tr(folder, data, value, unit):
    image = nib.Nifti1Image(data, SMALL[1])
    image.header.set_zooms((4, 4, 4, value))
    image.header.set_xyzt_units("mm", unit)
    image.to_filename(folder / "bold.nii")
    return BoldRun(folder / "bold.nii", SPACE)


@pytest.mark.parametrize(
    ("value", "unit", "seconds"), [(0.72, "sec", 0.72), (1, "sec", 1), (720, "msec", 0.72), (2, None, 2)]
)
def test_tr_from_the_header(value, unit, seconds, atlas, data, tmp_path):
    assert read_run(with_header_tr(tmp_path, data, value, unit), atlas, AS_IS).quality.tr == seconds


@pytest.mark.parametrize(("value", "unit"), [(0, "sec"), (2000, "sec"), (2, "msec"), (1, None), (2, "hz")])
def test_an_implausible_header_needs_a_stated_tr(value, unit, atlas, data, tmp_path):
    run = with_header_tr(tmp_path, data, value, unit)
    with pytest.raises(UnusableScan, match="set tr"):
        read_run(run, atlas, AS_IS)
    assert read_run(replace(run, tr=1.5), atlas, AS_IS).quality.tr == 1.5


def test_dummies_go_and_the_series_stays_whole(atlas, make_run, data):
    run, dummies = make_run(data), Preprocessing(dummy_frames=4)
    scan = read_run(run, atlas, dummies, frames=20)
    np.testing.assert_array_equal(scan.series, read_run(run, atlas, AS_IS).series[4:])
    assert (scan.quality.frames, count_frames(run, dummies), scan.volume) == (26, 26, None)
    assert read_run(run, atlas, dummies, frames=26).quality.frames == 26
    with pytest.raises(UnusableScan, match="26 frames after 4 dummies, where 27"):
        read_run(run, atlas, dummies, frames=27)


def flip_a_bit(content):
    """In a stored block, which inflates without complaint: only the checksum can tell."""
    damaged = bytearray(gzip.compress(gzip.decompress(content), compresslevel=0))
    damaged[-1000] ^= 1
    return damaged


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("bold.nii", lambda content: content[:-1]),
        ("bold.nii", lambda content: content[:100]),
        ("bold.nii.gz", lambda content: content[: len(content) // 2]),
        ("bold.nii.gz", lambda content: content[:-4]),
        ("bold.nii.gz", lambda content: content[:90_000] + content[:50_000]),
        ("bold.nii.gz", lambda content: b""),
        ("bold.nii.gz", lambda content: b"version 1\noid sha256:0\n"),
        ("bold.nii.gz", flip_a_bit),
    ],
)
def test_damage_is_reported(name, damage, atlas, make_run, data):
    run = make_run(data, name=name)
    run.bold.write_bytes(damage(run.bold.read_bytes()))
    with pytest.raises(UnusableScan, match="truncated or corrupt") as caught:
        read_run(run, atlas, AS_IS)
    assert caught.value.path == run.bold


def test_a_damaged_mask_is_named(atlas, make_run, data):
    run = make_run(data, mask=ball(SMALL, 18))
    run.mask.write_bytes(run.mask.read_bytes()[:-30])
    with pytest.raises(UnusableScan, match=r"its mask .*mask.nii.gz"):
        read_run(run, atlas, AS_IS)


@pytest.mark.parametrize(
    ("change", "reason"),
    [(lambda x: x[..., 0], "4D"), (np.zeros_like, "no signal"), (np.ones_like, "changes over time")],
)
def test_images_that_are_no_scan(change, reason, atlas, make_run, data):
    with pytest.raises(UnusableScan, match=reason):
        read_run(make_run(change(data)), atlas, AS_IS)


def test_a_scan_without_orientation_is_refused(atlas, data, tmp_path):
    nib.Nifti1Image(data, None).to_filename(tmp_path / "bold.nii")
    with pytest.raises(UnusableScan, match="left and right"):
        read_run(BoldRun(tmp_path / "bold.nii", SPACE, tr=2), atlas, AS_IS)


def test_exclusion_by_coverage(atlas, make_run, data):
    data[6:] = 0
    run = make_run(data)
    assert read_run(run, atlas, Preprocessing(min_coverage=0.5)).quality.flat_regions == 2
    with pytest.raises(UnusableScan, match=r"covers 50.1% of the atlas, below the 60.0%"):
        read_run(run, atlas, Preprocessing(min_coverage=0.6))
