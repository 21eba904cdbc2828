"""The two role pages, followed on four hosts: network namespaces that this script creates and removes.

Each site has one link, to the coordinator, and no other route. Creating namespaces takes root and iproute2; the
commands themselves run as the user nobody. In the source folder, with the test extra installed:

    python -m simulations.namespaces ADHD200_FOLDER
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.enrolment.pages import NODES, federated_pseudo_f, follow_the_pages, pooled_pseudo_f

COORDINATOR = "192.0.2.1"


def ip(arguments: str) -> str:
    return subprocess.run(["ip", *arguments.split()], check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def hosts() -> Iterator[dict[str, str]]:
    names = {role: f"fedaudit-{os.getpid()}-{role}" for role in ("coordinator", *NODES)}
    hub = names["coordinator"]
    with ExitStack() as stack:
        for name in names.values():
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
            ip(f"-n {name} link set lo up")
        for number, node in enumerate(NODES, 2):
            ip(f"-n {hub} link add {node} type veth peer name uplink netns {names[node]}")
            ends = (
                (hub, node, COORDINATOR, f"192.0.2.{number}"),
                (names[node], "uplink", f"192.0.2.{number}", COORDINATOR),
            )
            for name, link, address, peer in ends:
                ip(f"-n {name} address add {address} peer {peer} dev {link}")
                ip(f"-n {name} link set {link} up")
        yield names


def main(data: Path) -> None:
    with hosts() as names, tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o755)
        started = time.monotonic()
        prefixes = {role: ["ip", "netns", "exec", name] for role, name in names.items()}
        coordinator, operators = follow_the_pages(Path(scratch), data, f"{COORDINATOR}:9443", prefixes)
        print(f"From nothing to the report: {time.monotonic() - started:.0f} s")
        (n, found) = federated_pseudo_f(coordinator)
        (pooled_n, expected) = pooled_pseudo_f(data)
        print(f"Participants: {n}; pooled: {pooled_n}")
        for term, value in expected.items():
            print(f"Pseudo-F of {term}: {found[term]:.12g}; relative difference {abs(found[term] / value - 1):.0e}")
        for node, operator in operators.items():
            (link,) = json.loads(ip(f"-n {names[node]} -json -stats link show uplink"))
            dialled = {f"{where[0]}:{where[1]}" for event, where, _ in operator.sockets() if event != "socket.bind"}
            print(f"{node} sent {link['stats64']['tx']['bytes'] / 1e6:.2f} MB, and dialled {', '.join(dialled)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="ADHD200_FOLDER")
    main(parser.parse_args().data.resolve())
