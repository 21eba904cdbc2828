"""A new study's folder."""

from collections.abc import Callable
from pathlib import Path

import tomlkit

from fedaudit.config import templates
from fedaudit.config.address import Address
from fedaudit.config.editing import table_at
from fedaudit.config.study import Coordinator
from fedaudit.errors import InputError, listing
from fedaudit.transport.flower.certificates import Certificates, issue, verify

STUDY_FILE = "study.toml"


def parse_address(text: str, default_port: int = Coordinator.model_fields["port"].default) -> Address:
    try:
        return Address.parse(text, default_port)
    except ValueError as problem:
        raise InputError(f"{text!r} cannot be used: {problem}.") from None


def create_study(folder: Path, address: Address, say: Callable[[str], None]) -> None:
    """Write the study file and the certificates, or whichever of the two the folder lacks."""
    path = folder / STUDY_FILE
    tls = Certificates.within(folder)
    absent = [file.name for file in (tls.certificate, tls.key, tls.ca) if not file.exists()]
    if not absent and path.exists():
        raise InputError(f"{folder} holds a study already, and nothing was changed. Choose another folder.")
    if 0 < len(absent) < 3:
        raise InputError(
            f"{folder} has certificate files, but no {listing(absent)}. To use your institution's certificate, add "
            "what is missing. To have new ones made, move the others away."
        )
    if absent:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        issue(folder, address.host)
        say(f"Made a certificate for {address.host}, good for a year. {tls.key} is private.")
    else:
        verify(tls, address.host)
        say(f"Kept {tls.certificate}, which is good for {address.host}.")
    if path.exists():
        say(f"Kept {path}.")
        return
    document = tomlkit.parse(templates.STUDY)
    document["name"] = folder.resolve().name
    table_at(document, "coordinator").update(host=_host_to_listen_on(address), port=address.port)
    path.write_text(tomlkit.dumps(document), encoding="utf-8")
    say(f"Wrote {path}.")


def _host_to_listen_on(dialled: Address) -> str:
    """Loopback if that is what sites dial, and otherwise every interface, in the address's version of IP."""
    if dialled.is_loopback:
        return dialled.host
    return "::" if ":" in dialled.host else "0.0.0.0"
