"""How XCP-D denoised a site's runs, by its sidecars.

The description goes into the fingerprint, which leaves the site. So it is made only of the words in this file, of
numbers that are settings, and of a hash. It is the same for all of a node's runs, and so tells of no single one.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from fedaudit.config.scans import RECORDED_DENOISING
from fedaudit.errors import InputError
from fedaudit.inputs import bids

_STRATEGIES = ("24P", "27P", "36P", "acompcor", "acompcor_gsr", "aroma", "aroma_gsr", "gsr_only", "none", "custom")
_CUTOFFS = {
    "high-pass": [("Bandpass filter", "High-pass cutoff (Hz)"), ("High-pass filter", "cutoff (Hz)")],
    "low-pass": [("Bandpass filter", "Low-pass cutoff (Hz)"), ("Low-pass filter", "cutoff (Hz)")],
}


def recorded_denoising(runs: Iterable[Path]) -> dict[str, str]:
    """The fact for the fingerprint, such as "36P; high-pass 0.01 Hz; low-pass 0.08 Hz". Empty if no sidecar tells.

    Raises
    ------
    InputError
        The runs differ, or a sidecar cannot be read.
    """
    sidecars_in = cache(_denoised_sidecars)
    example_of: dict[str | None, Path] = {}
    for run in runs:
        sidecars = []
        # Only the denoised scan's sidecar has the strategy. Region series and the smoothed scan are made from it.
        if _is_made_from_the_denoised_scan(run):
            sidecars += sidecars_in(run.parent).get(_scan_of(run), [])
        if (sidecar_of_run := bids.sidecar(run)) and _mentions_a_strategy_or_smoothing(sidecar_of_run):
            sidecars.append(sidecar_of_run)
        settings: dict[str, Any] = {}
        for sidecar in sidecars:
            settings |= bids.read_sidecar(sidecar)
        example_of.setdefault(_described(settings), run)
    if len(example_of) > 1:
        kinds = [f"{description or 'no NuisanceParameters'} for {run}" for description, run in example_of.items()]
        raise InputError(
            f"The sidecars say that the runs were denoised in different ways: {kinds[0]}, but {kinds[1]}. "
            "Denoise them alike, restore any sidecar that is missing, or leave the odd runs out."
        )
    description = next(iter(example_of), None)
    return {RECORDED_DENOISING: description} if description else {}


def _is_made_from_the_denoised_scan(run: Path) -> bool:
    return any(entity in run.name for entity in ("_seg-", "_atlas-", "_desc-denoised"))


def _mentions_a_strategy_or_smoothing(sidecar: Path) -> bool:
    """Any other JSON file beside a series is some other program's, and may hold anything."""
    try:
        content = sidecar.read_bytes()
    except OSError:
        return False
    return b'"NuisanceParameters"' in content or b'"FWHM"' in content


def _scan_of(path: Path) -> tuple[str, str | None]:
    return bids.acquisition(path), bids.entities(path).get("space")


def _denoised_sidecars(folder: Path) -> dict[tuple[str, str | None], list[Path]]:
    sidecars: dict[tuple[str, str | None], list[Path]] = {}
    for path in sorted(folder.glob("sub-*_desc-denoised_bold.json")):
        sidecars.setdefault(_scan_of(path), []).append(path)
    return sidecars


def _described(settings: Mapping[str, Any]) -> str | None:
    if "NuisanceParameters" not in settings:
        return None
    parts = [_strategy(settings["NuisanceParameters"])]
    for name, places in _CUTOFFS.items():
        for kind, key in places:
            if hertz := _number_at(settings, "SoftwareFilters", kind, key):
                parts.append(f"{name} {hertz:g} Hz")
    if millimetres := _number_at(settings, "FWHM"):
        parts.append(f"smoothed by {millimetres:g} mm")
    return "; ".join(parts)


def _strategy(parameters: Any) -> str:
    """One of XCP-D's own names. A site's own strategy, whose name is free text, is told by a hash."""
    name = parameters.get("name") if isinstance(parameters, dict) else parameters
    if name is None and not parameters:
        return "none"
    for strategy in _STRATEGIES:
        if str(name).strip().casefold() == strategy.casefold():
            return strategy
    digest = hashlib.sha256(json.dumps(parameters, sort_keys=True).encode()).hexdigest()
    return f"custom {digest[:8]}"


def _number_at(content: Any, *keys: str) -> float | None:
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    try:
        return float(content)
    except (TypeError, ValueError):
        return None
