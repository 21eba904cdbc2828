"""Weights, the atlas and the example's data, from their publishers. Their licences keep them out of this package."""

import codecs
import hashlib
import json
import tarfile
import zipfile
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
    by_hand: str | None = None
    """How else to get the files, where their publisher may refuse a program."""


ATLAS_IMAGE = "A424+2mm.nii.gz"
ATLAS_COORDINATES = "A424_Coordinates.dat"
ATLAS_NETWORKS = "A424_Labels_AA-AAc_main_maps.csv"

_GITHUB = "https://raw.githubusercontent.com"
_ATLASES = f"{_GITHUB}/vandijklab/BrainLM/b591d88d0efffc0f059c73dfca1f293554795af1/toolkit/atlases"
_MAPS = f"{_GITHUB}/emergelab/hierarchical-brain-networks/bbb460b7b476187072fd69de6a8a960f7d97ae89/brainmaps"
_SWIFT = f"{_GITHUB}/Transconnectome/SwiFT/0b07cb156d77a7de33078c8f6fe3ddffa7b5ae9c/pretrained_models"
_ACTION = f"{_GITHUB}/mxliu/ACTION-Software-for-Functional-MRI-Analysis/9bc58d225dd91f17c94d2a26df488f88fe667142"


def _action(architecture: str, sha256: str) -> Item:
    name = f"Pretrained_{architecture}_039.pth.tar"
    return Item(
        f"ACTION {architecture} weights, from mxliu/ACTION-Software-for-Functional-MRI-Analysis on GitHub",
        "GPL, with all rights held by the University of North Carolina at Chapel Hill: free in academia, and for "
        "commercial use only by its permission. Cite Fang et al., NeuroImage (2025).",
        (File(name, f"{_ACTION}/{architecture}/{name}", sha256=sha256),),
    )


def _brainlm(name: str, revision: str, weights_sha256: str | None = None) -> Item:
    # The hub's client only supplies the address, since its own requests describe the machine to the hub.
    hashes = {"config.json": None, "pytorch_model.bin": weights_sha256}
    files = (
        File(file, hf_hub_url("vandijklab/brainlm", file, subfolder=name, revision=revision), sha256)
        for file, sha256 in hashes.items()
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
    # The hash is not the publisher's: two third parties report it.
    "vitmae_111M": _brainlm("vitmae_111M", "main", "25f5b52178f7409dee4fed2fa3dd18c6692d0764d96996ff0ee4be740520fcd6"),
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
    "action_transformer": _action("Transformer", "cfd3c1eb12bd554746562a2b27696d8b20e05c51bb0f176842cdb55a960d38f7"),
    "action_gcn": _action("GCN", "5c41a75d2e066110f6d64f86cc7ee9c8d9cf69611f37378b99430892c3f57835"),
    "adhd200": Item(
        "ADHD-200's AAL time series and phenotypes, from the Neuro Bureau at NITRC",
        "For non-commercial research only. Credit the ADHD-200 Consortium, and the Neuro Bureau (Bellec et al. 2017).",
        (File("ADHD200_AAL_TCs_filtfix.tar.gz", "https://www.nitrc.org/frs/downloadlink.php/3419"),),
        by_hand="NITRC may want you to log in. Then download ADHD200_AAL_TCs_filtfix.tar.gz from "
        "https://www.nitrc.org/frs/?group_id=383 in a browser, and run `fedaudit example --data FILE`.",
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
    advice = item.by_hand or f"Try again, or run `fedaudit fetch {name}` on another machine and copy the folder."
    for file in item.files:
        path = target / file.name
        if path.is_file() and not _mismatch(file, path):
            continue
        try:
            with replacing(path) as scratch:
                download(file.url, str(scratch), None)
                if mismatch := _mismatch(file, scratch):
                    raise InputError(f"{file.url} {mismatch}, so it was discarded. {advice}")
        except OSError as error:
            raise InputError(f"Cannot download {file.url} to {path}: {error}. {advice}") from None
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
    """Say how the stored file differs from the published one, as far as that can be told. None if it does not."""
    with path.open("rb") as stream:
        start = stream.read(1024)
    # No published file is markup. A web filter or a login page answers with status 200, like the publisher.
    if start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<"):
        return "is a web page, as a web filter or a login sends in place of the file"
    return _other_hash(file, path) if file.sha256 or file.git_blob else _other_format(file, path)


def _other_format(file: File, path: Path) -> str | None:
    if file.name.endswith(".bin") and not zipfile.is_zipfile(path):
        return "is not a whole PyTorch checkpoint"
    if file.name.endswith(".tar.gz") and not tarfile.is_tarfile(path):
        return "is not a tar archive"
    if file.name == "config.json" and not _holds_model_settings(path):
        return "does not hold a model's settings"
    return None


def _holds_model_settings(path: Path) -> bool:
    try:
        settings = json.loads(path.read_bytes())
    except ValueError:
        return False
    return isinstance(settings, dict) and "hidden_size" in settings


def _other_hash(file: File, path: Path) -> str | None:
    expected: str | None
    if file.sha256:
        expected = file.sha256
        hasher = hashlib.sha256()
    else:
        expected = file.git_blob
        hasher = hashlib.sha1(b"blob %d\0" % path.stat().st_size)
    with path.open("rb") as stream:
        found = hashlib.file_digest(stream, lambda: hasher).hexdigest()
    return None if found == expected else f"has the hash {found} instead of {expected}"
