"""``fedaudit harmonize`` with a fit of ``blend``, whose rows depend on whom the site has counted before."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedaudit.errors import InputError
from fedaudit.harmonizers.fits import Fit
from fedaudit.inputs.reserve import FEWEST, reserve_size
from fedaudit.protocol.wire import Array


class Blended(NamedTuple):
    rows: Array
    """One for each person for whom ``is_written`` is true."""
    is_written: NDArray[np.bool_]
    fit: Fit
    """With the newcomers counted."""
    n_newcomers: int


def enrolled_with_reserve(fit: Fit, site: str, x: Array, design: Array, keys: NDArray[np.str_]) -> Fit:
    """Enrol a site that was not in the run. Its reserve is drawn by the people's ``keys``, which are hashes."""
    if len(x) < 2 * FEWEST:
        raise InputError(f"Enrolling {site} takes {2 * FEWEST} participants, {FEWEST} for its reserve, not {len(x)}.")
    is_reserved = np.zeros(len(x), bool)
    is_reserved[np.argsort(keys)[: reserve_size(len(x))]] = True
    return fit.enrolled_with_reserve(site, x, design, keys, is_reserved)


def blended(
    fit: Fit, site: str, x: Array, design: Array, keys: NDArray[np.str_], say: Callable[[str], None]
) -> Blended:
    """The rows of an enrolled site's people that may be shared.

    Those who were there when the site was enrolled get the rows that they had then, unless they are reserved. Everyone
    else is a newcomer, and is taken in the order given.
    """
    roll = fit.rolls[site]
    is_reserved = np.isin(keys, list(roll.reserved))
    is_founder = np.isin(keys, list(roll.shared))
    has_arrived_before = np.isin(keys, list(roll.later))
    is_new = ~(is_reserved | is_founder | has_arrived_before)
    if is_reserved.any():
        say(f"{is_reserved.sum()} participants are in the reserve of {site}, and are left out. Never share their rows.")
    if has_arrived_before.any():
        say(
            f"{has_arrived_before.sum()} participants of {site} are left out, because this fit has counted them as "
            "newcomers already. Use the rows that they got then."
        )
    if is_founder.any() and not roll.reserved:
        say(f"{is_founder.sum()} participants are left out, because {site} was too small to keep a reserve for them.")
        is_founder[:] = False

    rows = np.empty_like(x)
    rows[is_founder] = fit.apply(site, x[is_founder], design[is_founder])
    rows[is_new], fit = fit.with_newcomers(site, x[is_new], design[is_new], keys[is_new])
    is_written = is_founder | is_new
    return Blended(rows[is_written], is_written, fit, int(is_new.sum()))
