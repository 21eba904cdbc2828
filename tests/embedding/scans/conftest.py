import numpy as np
import pytest

from fedaudit.embedding.scans import load_atlas
from fedaudit.inputs.scans import BoldRun
from tests.embedding.scans.images import SMALL, SPACE, noise, save


@pytest.fixture(scope="session")
def atlas_file(tmp_path_factory):
    """Four blocks and a single voxel, whose labels are neither consecutive nor in storage order."""
    labels = np.zeros(SMALL[0], np.int16)
    labels[2:6, 2:7, 2:9], labels[6:10, 2:7, 2:9] = 7, 2
    labels[2:6, 7:12, 2:9], labels[6:10, 7:12, 2:9] = 30, 4
    labels[5, 6, 9] = 11
    return save(tmp_path_factory.mktemp("atlas") / "atlas.nii.gz", labels, SMALL)


@pytest.fixture(scope="session")
def atlas(atlas_file):
    return load_atlas(atlas_file, None)


@pytest.fixture
def data(rng):
    return noise(rng, SMALL, 30)


@pytest.fixture
def make_run(tmp_path):
    def make(data, grid=SMALL, name="bold.nii.gz", mask=None, **fields):
        if mask is not None:
            fields["mask"] = save(tmp_path / "mask.nii.gz", mask.astype(np.uint8), grid)
        return BoldRun(save(tmp_path / name, data, grid), SPACE, **({"tr": 2.0} | fields))

    return make
