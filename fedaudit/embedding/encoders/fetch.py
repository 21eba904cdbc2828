"""Weights and atlas files, from their publishers. Their licences keep them out of this package."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pooch
from huggingface_hub import hf_hub_url

from fedaudit.errors import InputError
from fedaudit.files import replacing


@dataclass(frozen=True)
class File:
    """A published file, with the hash that is known for it, if any."""

    name: str
    url: str
    sha256: str | None = None
    git_blob: str | None = None


@dataclass(frozen=True)
class Item:
    """Files that are fetched together, and the terms to show before that."""

    title: str
    licence: str
    files: tuple[File, ...]


ATLAS_IMAGE = "A424+2mm.nii.gz"
ATLAS_COORDINATES = "A424_Coordinates.dat"
ATLAS_NETWORKS = "A424_Labels_AA-AAc_main_maps.csv"

_GITHUB = "https://raw.githubusercontent.com"
_ATLASES = f"{_GITHUB}/vandijklab/BrainLM/b591d88d0efffc0f059c73dfca1f293554795af1/toolkit/atlases"
_MAPS = f"{_GITHUB}/emergelab/hierarchical-brain-networks/bbb460b7b476187072fd69de6a8a960f7d97ae89/brainmaps"
_SWIFT = f"{_GITHUB}/Transconnectome/SwiFT/0b07cb156d77a7de33078c8f6fe3ddffa7b5ae9c/pretrained_models"


def _brainlm(name: str, revision: str) -> Item:
    # The hub's client only supplies the address, since its own requests describe the machine to the hub.
    files = (
        File(file, hf_hub_url("vandijklab/brainlm", file, subfolder=name, revision=revision))
        for file in ("config.json", "pytorch_model.bin")
    )
    licence = (
        "CC BY-NC-ND 4.0: for non-commercial use only, with credit to the authors; altered copies may not "
        "be passed on. See https://creativecommons.org/licenses/by-nc-nd/4.0/"
    )
    return Item(f"BrainLM {name} weights, from vandijklab/brainlm on Hugging Face", licence, tuple(files))


CATALOGUE = {
    "atlas": Item(
        "The A424 atlas, from vandijklab/BrainLM and emergelab/hierarchical-brain-networks on GitHub",
        "GPL-3.0. See https://www.gnu.org/licenses/gpl-3.0.html. The atlases that it draws on, such as "
        "HCP-MMP1, have their own terms. Cite Akiki & Abdallah, Sci. Rep. 9, 19290 (2019) and Nemati et "
        "al., iScience, doi:10.1016/j.isci.2019.100800.",
        (
            File(
                ATLAS_IMAGE,
                f"{_ATLASES}/{quote(ATLAS_IMAGE)}",
                sha256="8478d7516a2bbf295989835d5033d03e4283143a2955c90428f634951702501b",
            ),
            File(
                ATLAS_COORDINATES,
                f"{_ATLASES}/{ATLAS_COORDINATES}",
                sha256="cdad8f8859c211b1400211ebbad455dedcc4399ac14fd614354fb71b110c892c",
            ),
            File(
                ATLAS_NETWORKS,
                f"{_MAPS}/{ATLAS_NETWORKS}",
                sha256="2920dac75cc297e48a8444c8a58a50c8ae2244b664167ac13c573633e9842b58",
            ),
        ),
    ),
    "old_13M": _brainlm("old_13M", "4c54e0cccf920d9d6af7c647cb866fc19c60cf26"),
    # No revision is known to hold these two. Sites that got different weights differ in their fingerprints.
    "vitmae_111M": _brainlm("vitmae_111M", "main"),
    "vitmae_650M": _brainlm("vitmae_650M", "main"),
    "swift": Item(
        "SwiFT contrastive weights, from Transconnectome/SwiFT on GitHub",
        "Apache-2.0, as the repository that holds them. See https://www.apache.org/licenses/LICENSE-2.0",
        (
            File(
                "contrastive_pretrained.ckpt",
                f"{_SWIFT}/contrastive_pretrained.ckpt",
                git_blob="b7a2ef4021d61e07e7874a8c0e783b79459d5ee3",
            ),
        ),
    ),
}


def default_folder() -> Path:
    return Path(pooch.os_cache("fedaudit"))


def fetch(name: str, folder: Path | None = None, *, progress: bool = False) -> Path:
    """Download what is missing or damaged of an item into ``folder/name``, and return that path.

    The folder holds plain files, so it can be copied to a machine that is offline.
    """
    item, target = _place(name, folder)
    download = pooch.HTTPDownloader(progressbar=progress, chunk_size=1 << 20)
    for file in item.files:
        path = target / file.name
        if path.is_file() and not _mismatch(file, path):
            continue
        try:
            with replacing(path) as scratch:
                download(file.url, str(scratch), None)
                if mismatch := _mismatch(file, scratch):
                    raise InputError(f"{file.url} {mismatch}, so it was discarded. Try again.")
        except OSError as error:
            raise InputError(
                f"Cannot download {file.url} to {path}: {error}. If this machine is offline, run "
                f"`fedaudit fetch {name}` on another and copy the folder."
            ) from None
    return target


def locate(name: str, folder: Path | None = None) -> Path:
    """Return the folder of an item's files, after checking them. The network is never used."""
    item, target = _place(name, folder)
    for file in item.files:
        path = target / file.name
        problem = _mismatch(file, path) if path.is_file() else "is missing"
        if problem:
            raise InputError(f"{path} {problem}. Run `fedaudit fetch {name}`, or copy it from {file.url}")
    return target


def _place(name: str, folder: Path | None) -> tuple[Item, Path]:
    if name not in CATALOGUE:
        raise InputError(f"There is no {name!r} to fetch. Choose from {', '.join(CATALOGUE)}.")
    return CATALOGUE[name], (folder or default_folder()) / name


def _mismatch(file: File, path: Path) -> str | None:
    """Say how the file's hash differs from the published one. None if it does not, or if none is known."""
    if file.sha256:
        expected = file.sha256
        hasher = hashlib.sha256()
    elif file.git_blob:
        expected = file.git_blob
        hasher = hashlib.sha1(b"blob %d\0" % path.stat().st_size)
    else:
        return None
    with path.open("rb") as stream:
        found = hashlib.file_digest(stream, lambda: hasher).hexdigest()
    return None if found == expected else f"has the hash {found} instead of {expected}"
