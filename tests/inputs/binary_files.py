"""Writers of the binary formats, each from a dict of arrays, lists of text and dicts."""

import json

import h5py
import numpy as np
import safetensors.numpy
import scipy.io


def is_text(value):
    return isinstance(value, list) and isinstance(value[0], str)


def save_npz(path, content):
    np.savez(path, **content)


def save_v7(path, content):
    cells = {name: np.array(value, object) if is_text(value) else value for name, value in content.items()}
    scipy.io.savemat(path, cells, do_compression=True)


def save_v73(path, content):
    """The layout of MATLAB's ``save -v7.3``: transposed arrays, UTF-16 text, and cells as references."""

    def put(group, name, value):
        if isinstance(value, dict):
            node, kind = group.create_group(name), "struct"
            for field, member in value.items():
                put(node, field, member)
        elif isinstance(value, list):
            references = [put(cells, f"{len(cells)}", item).ref for item in value]
            node, kind = group.create_dataset(name, data=[references], dtype=h5py.ref_dtype), "cell"
        elif np.asarray(value).dtype.kind == "U":
            letters = [list(map(ord, row)) for row in np.atleast_1d(value)]
            node, kind = group.create_dataset(name, data=np.array(letters, "u2").T), "char"
        else:
            node, kind = group.create_dataset(name, data=np.atleast_2d(value).T, compression="gzip"), "double"
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        cells = file.create_group("#refs#")
        for name, value in content.items():
            put(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_hdf5(path, content):
    with h5py.File(path, "w") as file:
        for name, value in content.items():
            file[name] = value


def save_safetensors(path, content):
    texts = {name: json.dumps(value) for name, value in content.items() if is_text(value)}
    tensors = {name: np.ascontiguousarray(value) for name, value in content.items() if name not in texts}
    safetensors.numpy.save_file(tensors, path, {"format": "np", **texts})


def save_torch(path, content):
    import torch

    torch.save({name: value if is_text(value) else torch.tensor(value.copy()) for name, value in content.items()}, path)


WRITERS = {
    "x.npz": save_npz,
    "v7.mat": save_v7,
    "v73.mat": save_v73,
    "x.h5": save_hdf5,
    "x.safetensors": save_safetensors,
    "x.pt": save_torch,
}
