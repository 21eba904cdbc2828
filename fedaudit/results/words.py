"""Numbers and names as the reports write them."""

from collections.abc import Iterable

from fedaudit.config.harmonizers import NONE
from fedaudit.config.study import Study

MISSING = "n/a"


def percent(fraction: float | None) -> str:
    return MISSING if fraction is None else f"{round(100 * fraction, 1) + 0.0:.1f}\N{NO-BREAK SPACE}%"


def decimal(value: float | None, places: int = 2) -> str:
    return MISSING if value is None else f"{round(value, places) + 0.0:.{places}f}"


def between(low: float | None, high: float | None) -> str:
    return MISSING if low is None or high is None else f"{decimal(100 * low, 1)} to {percent(high)}"


def ratio(value: float) -> str:
    return f"{float(f'{value:.2g}'):g}"


def p_text(p: float | None) -> str:
    if p is None:
        return "not tested"
    return ("p < 0.0001" if p < 0.0001 else f"p = {p:.2g}").replace(" ", "\N{NO-BREAK SPACE}")


def size(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:,.1f}\N{NO-BREAK SPACE}MB" if n_bytes >= 1e6 else f"{n_bytes / 1e3:.0f}\N{NO-BREAK SPACE}kB"


def after(harmonization: str) -> str:
    return "" if harmonization == NONE else f" after {harmonization}"


def state(harmonization: str) -> str:
    return after(harmonization).lstrip() or "raw"


def cell(value: object) -> str:
    """A value of any kind, for a plain table."""
    if value is None:
        return MISSING
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def joined(items: Iterable[str]) -> str:
    """As in "a, b and c"."""
    names = list(items)
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def terms_of(study: Study) -> str:
    """What the features are set against: "site and diagnosis", or "site" in a study without a target."""
    return f"site and {study.any_target}" if study.any_target else "site"
