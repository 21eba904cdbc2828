"""Approval: a short code for all that a site agrees to, and the refusal to serve anything else.

The code shows that an invitation was not altered only if it comes by another channel. So nothing at a site prints the
code of the files there: an operator would copy it, and approve whatever had come.
"""

import base64
import hashlib
import json
import re
import textwrap
from collections.abc import Collection, Sequence
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from fedaudit.config.site import Site
from fedaudit.config.study import Study
from fedaudit.disclosure.releases import latest_version
from fedaudit.embedding.scaling import Scaling
from fedaudit.errors import PolicyError
from fedaudit.transport.flower.certificates import read_certificates

# A coordinator writes every invitation, so it could search for two that collide. With 160 bits that takes 2^80 tries.
_BYTES = 20


def stated_terms(study: Study) -> dict[str, Any]:
    """The terms that differ from their defaults. A release that adds a setting leaves them as they are."""
    return study.model_dump(mode="json", include=set(study.terms()), exclude_defaults=True)


def approval_code(study: Study, address: str, ca: Sequence[x509.Certificate], scaling: Scaling | None) -> str:
    """A hash of the study's terms and roster, the coordinator's address and CA, and the scaling, if there is one.

    It is written as eight groups of four characters, to be read out and compared. Comments, the order of keys, line
    endings and defaults that are spelt out make no difference to it.
    """
    agreed = {
        "format_version": 1,
        "study": stated_terms(study),
        "address": address,
        "ca": sorted(certificate.fingerprint(hashes.SHA256()).hex() for certificate in ca),
        "scaling": scaling.model_dump(mode="json", exclude_defaults=True) if scaling else None,
    }
    digest = hashlib.sha256(json.dumps(agreed, sort_keys=True, separators=(",", ":")).encode()).digest()
    return "-".join(textwrap.wrap(base64.b32encode(digest[:_BYTES]).decode(), 4))


def site_approval_code(site: Site, study: Study) -> str:
    """The value that ``approved`` must have, from the files that the site file names."""
    return approval_code(
        study, site.coordinator.address, read_certificates(site.coordinator.ca), scaling_of(site, study)
    )


def scaling_of(site: Site, study: Study) -> Scaling | None:
    """The scaling that came with the site's copy of the study, if one did."""
    name = study.embedding.scaling_file
    return Scaling.read(site.study.with_name(name)) if name else None


def page_fingerprint(site: Site, study: Study, differences: Collection[str]) -> str:
    """A hash of the approval code, the site's policy, the version of the list of releases and the differences' keys.

    The steward's page carries it, and the ledger notes it at the approval, so the two can be matched. The approval code
    cannot be worked out from it, and it does not look like one.
    """
    policy = site.policy.model_dump(mode="json", exclude_defaults=True)
    signed = [site_approval_code(site, study), policy, latest_version(), *sorted(differences)]
    digest = hashlib.sha256(json.dumps(signed, sort_keys=True).encode()).hexdigest()
    return ":".join(textwrap.wrap(digest[:24], 6))


def is_same_code(typed: str, actual: str) -> bool:
    """Compare two approval codes, whatever the case and the separators of the one that was typed."""
    return re.sub(r"[\W_]", "", typed).upper() == actual.replace("-", "")


def is_approved(site: Site, study: Study) -> bool:
    """Whether the operator has approved exactly what the site's files now hold."""
    return is_same_code(site.approved or "", site_approval_code(site, study))


def require_approval(site: Site, study: Study) -> None:
    """Raise ``PolicyError`` unless the study is approved."""
    if is_approved(site, study):
        return
    if site.approved:
        why = "The study, its roster, the address or the CA is not the one that was approved."
    else:
        why = "This site has not approved the study."
    raise PolicyError(
        f"{why} Nothing has left. See what would leave with `fedaudit check SITE`, and get the approval code from the "
        "coordinator by another channel than the invitation. Then run `fedaudit approve SITE CODE`."
    )
