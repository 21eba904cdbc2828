"""What an operator accepts with a code: a study, the differences between runs, or both at once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from fedaudit.config.site import Site, read_study
from fedaudit.disclosure import history
from fedaudit.disclosure.history.record import as_pending
from fedaudit.disclosure.ledger import LEDGER, Ledger
from fedaudit.enrolment.approval import is_approved, page_fingerprint, site_approval_code
from fedaudit.enrolment.join import record_approval, require_code
from fedaudit.files import read_state, write_state
from fedaudit.site.loading import load_site
from fedaudit.site.unfinished import alone_in

SHOWN_FILE = "shown.json"


class _Shown(BaseModel):
    """The differences on the last page that ``fedaudit check`` wrote.

    They are not in the history, so that a check can run beside a node, which holds that file.
    """

    format_version: Literal[1] = 1
    fingerprint: str = ""
    """That of the page, which these differences are part of."""
    pending: dict[str, str] = Field(default_factory=dict)


def remember_shown(site: Site, fingerprint: str, differences: Sequence[history.Difference]) -> None:
    """Keep the differences that the operator and the steward are shown, so that a code accepts those and no others."""
    path = site.state / SHOWN_FILE
    if differences:
        site.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_state(_Shown(fingerprint=fingerprint, pending=as_pending(differences)), path)
    else:
        path.unlink(missing_ok=True)


def approve(site_file: Path, code: str) -> list[str]:
    """Approve the study, and accept the differences on its page. Returns what was accepted, the study first.

    A study that is approved already gains no consent from its code, which may stand in a script.
    """
    site = load_site(site_file)
    study = read_study(site)
    require_code(site, study, code)
    shown = read_state(_Shown, site.state / SHOWN_FILE)
    is_this_page = shown.fingerprint == page_fingerprint(site, study, shown.pending)
    pending = shown.pending if is_this_page and not is_approved(site, study) else {}
    fingerprint = page_fingerprint(site, study, pending)
    ledger = Ledger(site.out / LEDGER)
    accepted = [f"{study.name}, with {len(study.nodes)} nodes. Its page has the fingerprint {fingerprint}."]
    if pending:
        with alone_in(site.state):
            accepted += history.accept(site.state, pending, ledger)
        remember_shown(site, fingerprint, [])
    ledger.note(f"The operator approved the study {study.name!r}. Its page has the fingerprint {fingerprint}.")
    record_approval(site_file, site_approval_code(site, study))
    return accepted


def consent(site_file: Path, code: str) -> list[str]:
    """Accept the differences that have this consent code. Returns their texts, or none if they were accepted before."""
    site = load_site(site_file)
    with alone_in(site.state):
        shown = read_state(_Shown, site.state / SHOWN_FILE)
        ledger = Ledger(site.out / LEDGER)
        accepted = history.consent(site.state, code, ledger, shown.pending)
        if accepted and code.strip().upper() == history.consent_code(shown.pending):
            ledger.note(f"The page with those differences has the fingerprint {shown.fingerprint}.")
    if accepted:
        remember_shown(site, "", [])
    return accepted
