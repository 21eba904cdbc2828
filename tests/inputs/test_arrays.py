"""Binary files give their arrays by name, within the limits, and do nothing else."""

import struct
import sys
import zipfile

import h5py
import numpy as np
import pytest
import safetensors.torch
import scipy.io
import scipy.sparse
import torch

from fedaudit.errors import InputError
from fedaudit.inputs.arrays import read_arrays
from tests.inputs.binary_files import WRITERS, save_v7, save_v73

IDS = ["sub-7", "sub-12", "Zoë"]
X = np.arange(24.0).reshape(3, 2, 4) / 8


def refused(path, message):
    with pytest.raises(InputError, match=message):
        read_arrays(path)


@pytest.mark.parametrize("name", WRITERS)
def test_numbers_keep_their_axes_and_text_its_letters(tmp_path, name):
    WRITERS[name](tmp_path / name, {"ids": IDS, "x": X})
    arrays = read_arrays(tmp_path / name)
    assert sorted(arrays) == ["ids", "x"]
    assert arrays["ids"].tolist() == IDS
    assert np.array_equal(arrays["x"], X)


@pytest.mark.parametrize("save", [save_v7, save_v73])
def test_matlabs_structs_and_char_matrices(tmp_path, save):
    save(tmp_path / "x.mat", {"study": {"ids": np.array(["ab", "cd"]), "fc": {"z": X}}})
    arrays = read_arrays(tmp_path / "x.mat")
    assert arrays["study/ids"].tolist() == ["ab", "cd"]
    assert np.array_equal(arrays["study/fc/z"], X)


def test_records_are_stacked_field_by_field(tmp_path):
    people = np.array(list(zip(IDS, X, strict=True)), [("id", object), ("x", object)])
    scipy.io.savemat(tmp_path / "x.mat", {"people": people})
    torch.save({"people": [{"id": name, "x": torch.tensor(x)} for name, x in people]}, tmp_path / "x.pt")
    for name in ("x.mat", "x.pt"):
        arrays = read_arrays(tmp_path / name)
        assert arrays["people/id"].tolist() == IDS
        assert np.array_equal(arrays["people/x"], X)


def test_sparse_matrices_of_matlab(tmp_path):
    sparse = scipy.sparse.csc_array(X[0])
    scipy.io.savemat(tmp_path / "v5.mat", {"x": sparse})
    save_v73(tmp_path / "v73.mat", {})
    with h5py.File(tmp_path / "v73.mat", "r+") as file:
        file.create_group("x").update(data=sparse.data, ir=sparse.indices.astype("u8"), jc=sparse.indptr.astype("u8"))
        file["x"].attrs["MATLAB_sparse"] = 2
    for name in ("v5.mat", "v73.mat"):
        assert np.array_equal(read_arrays(tmp_path / name)["x"], X[0])


def test_bfloat16_with_gradients_from_a_gpu(tmp_path, monkeypatch):
    tensor = torch.tensor(X, dtype=torch.bfloat16, requires_grad=True)
    safetensors.torch.save_file({"values": tensor}, tmp_path / "x.safetensors")
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    torch.save(tensor, tmp_path / "x.pt")
    assert b"cuda:3" in (tmp_path / "x.pt").read_bytes()
    for name in ("x.pt", "x.safetensors"):
        assert np.array_equal(read_arrays(tmp_path / name)["values"], X)


def test_a_torch_file_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"x": Trap()}, tmp_path / "x.pt")
    refused(tmp_path / "x.pt", "could run code")
    assert not (tmp_path / "ran").exists()


def test_without_torch_only_its_own_files_are_refused(tmp_path, monkeypatch):
    for name in ("x.pt", "x.safetensors"):
        WRITERS[name](tmp_path / name, {"x": X})
    monkeypatch.setitem(sys.modules, "torch", None)
    refused(tmp_path / "x.pt", "needs torch, which is not installed")
    assert np.array_equal(read_arrays(tmp_path / "x.safetensors")["x"], X)


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_hdf5_leads_to_no_other_file(tmp_path, way):
    other = tmp_path / "other.h5"
    WRITERS["x.h5"](other, {"x": X})
    with h5py.File(tmp_path / "x.h5", "w") as file:
        if way == "link":
            file["group/x"] = h5py.ExternalLink(other, "x")
            file["alias"] = h5py.SoftLink("/group/x")
        elif way == "storage":
            file.create_dataset("x", (8,), "u1", external=[(other, 0, 8)])
        else:
            layout = h5py.VirtualLayout(X.shape, X.dtype)
            layout[:] = h5py.VirtualSource(other, "x", X.shape)
            file.create_virtual_dataset("x", layout)
    refused(tmp_path / "x.h5", "in another file")


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"shape": (10**6, 10**6), "chunks": (9, 9)}, "250,000,000 cells"),
        ({"shape": (10**4, 10**4), "chunks": (9, 9)}, "100 times its size"),
        ({"shape": (1,), "maxshape": (None,), "chunks": (10**8,)}, "100 times its size"),
    ],
)
def test_hdf5_that_declares_more_than_it_holds(tmp_path, layout, message):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", dtype="f8", **layout)
    refused(tmp_path / "x.h5", message)


def test_other_files_that_would_fill_the_memory(tmp_path):
    torch.save(torch.zeros(1).expand(10**6, 10**6), tmp_path / "view.pt")
    refused(tmp_path / "view.pt", "250,000,000 cells")
    with zipfile.ZipFile(tmp_path / "bomb.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("bomb/data/0", bytes(20 * 2**20))
    refused(tmp_path / "bomb.pt", "100 times its size")
    save_v7(tmp_path / "bomb.mat", {"s": {"x": np.zeros((2000, 2000))}})
    refused(tmp_path / "bomb.mat", "100 times its size")
    scipy.io.savemat(tmp_path / "cell.mat", {"s": {"ids": np.array(IDS, object)}})
    claim = (tmp_path / "cell.mat").read_bytes().replace(struct.pack("<ii", 1, 3), struct.pack("<ii", 10**5, 10**5), 1)
    (tmp_path / "cell.mat").write_bytes(claim)
    refused(tmp_path / "cell.mat", "250,000,000 cells")


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("damage", [lambda data: data[:-30], lambda data: b"", lambda data: b"0.5 0.25\n" * 40])
def test_a_damaged_file_is_named(tmp_path, name, damage):
    WRITERS[name](tmp_path / name, {"ids": IDS, "x": X})
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    refused(tmp_path / name, name)


def test_a_matlab_array_of_an_unknown_type(tmp_path):
    scipy.io.savemat(tmp_path / "x.mat", {"x": X})
    damaged = (tmp_path / "x.mat").read_bytes().replace(struct.pack("<II", 9, 192), struct.pack("<II", 99, 192))
    (tmp_path / "x.mat").write_bytes(damaged)
    refused(tmp_path / "x.mat", "an array is damaged")
