"""A whole consortium on one machine: the real commands as processes, or the same nodes in this process."""

import logging
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from threadpoolctl import threadpool_limits

from fedaudit.config.base import load
from fedaudit.config.site import Site
from fedaudit.coordinator.run import RunOutput, coordinate
from fedaudit.embedding.scaling import SCALING_FILE
from fedaudit.errors import FedauditError, FederationError, InputError, PolicyError
from fedaudit.processes import children
from fedaudit.report.outputs import COORDINATORS, RESULTS, staged
from fedaudit.results.schema import Results, read_results
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.splitting import Consortium, split_by_site
from fedaudit.site.loading import needs_embedding
from fedaudit.site.message_loop import ABORTED
from fedaudit.site.node import SiteNode
from fedaudit.terminal import ERROR, Terminal
from fedaudit.transport.in_process import InProcess

# Many processes share few cores. One thread also makes both transports round alike.
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def simulate(
    pooled: Pooled, out: Path, terminal: Terminal, *, in_process: bool = False, force: bool = False
) -> Results:
    with (
        staged(out, ("sites", *[SCALING_FILE] * pooled.embedding().may_pool, *COORDINATORS), force) as stage,
        tempfile.TemporaryDirectory(prefix="fedaudit-") as scratch,
    ):
        consortium = split_by_site(pooled, Path(scratch), stage / "sites", terminal.say)
        _fill_the_cache(consortium, terminal)
        if in_process:
            return run_in_process(consortium, lambda output: output.write(stage), terminal)
        return _as_processes(consortium, stage, terminal)


def _fill_the_cache(consortium: Consortium, terminal: Terminal) -> None:
    """One site at a time, with every core: nodes that start together would hold a scan each, and show no progress."""
    sites = [load(Site, path) for path in consortium.site_files.values()]
    if not needs_embedding(sites[0], consortium.study):
        return
    from fedaudit.site.embedding import SiteRuns

    # Every site says what the study's length costs it before any of them spends time on a model.
    surveyed = []
    for site in sites:
        with _at(site.name, "\nIn a simulation, a site file's [scans] and [embedding] go in --site FILE."):
            surveyed.append(SiteRuns(site, consortium.study, terminal))
    for site in sites:
        with _at(site.name):
            for note in surveyed.pop(0).compute():
                terminal.say(f"{site.name}: {note}")


@contextmanager
def _at(node: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"At {node}: {error}{advice}") from None


def run_in_process(consortium: Consortium, keep: Callable[[RunOutput], None], terminal: Terminal) -> Results:
    with threadpool_limits(1):
        nodes = {}
        for name, path in consortium.site_files.items():
            terminal.status(f"{name} is reading its data")
            with _at(name):
                nodes[name] = SiteNode.open(load(Site, path))
        transport = InProcess({name: local.node.handle for name, local in nodes.items()})
        try:
            results = coordinate(consortium.study, transport, keep, terminal.round)
        finally:
            for name, local in nodes.items():
                node = local.node
                if node.error and not node.aborted:
                    raise type(node.error)(f"At {name}: {node.error}") from None
        for local in nodes.values():
            local.write_report()
        return results


def _as_processes(consortium: Consortium, out: Path, terminal: Terminal) -> Results:
    commands = {"the coordinator": ["serve", str(consortium.study_file), "--out", str(out)]}
    commands |= {f"node {name}": ["node", str(path)] for name, path in consortium.site_files.items()}
    logs = {name: consortium.study_file.with_name(f"{number}.log") for number, name in enumerate(commands)}
    terminal.status(f"Starting a coordinator and {len(consortium.site_files)} nodes")
    with children() as group:
        running = {
            name: group.start("fedaudit", command, logs[name], _ONE_THREAD) for name, command in commands.items()
        }
        with logs["the coordinator"].open(encoding="utf-8") as progress:
            while True:
                codes = {name: child.poll() for name, child in running.items()}
                for line in progress.readlines():
                    if line.startswith(("Round ", "Waiting ")):
                        terminal.status(line.rstrip())
                failures = [_failure(name, code, logs[name]) for name, code in codes.items() if code]
                # Nodes that were merely told of a failure end before the process that can explain it.
                if causes := [error for error in failures if ABORTED not in str(error)]:
                    raise causes[-1]
                if None not in codes.values():
                    return read_results(out / RESULTS)
                time.sleep(0.1)


def _failure(name: str, code: int, log: Path) -> FedauditError:
    """Whoever simulates holds every site's data, so a node's own message may be shown."""
    output = log.read_text(encoding="utf-8", errors="replace")
    logging.getLogger(__name__).debug("The output of %s:\n%s", name, output)
    said = re.search(rf"^{ERROR}(.*)", output, re.DOTALL | re.MULTILINE)
    if not said or code < 0 or code > 128:
        return FederationError(f"Lost {name}: its process ended with status {code}. Nothing was written.")
    kind = next((kind for kind in (InputError, FederationError, PolicyError) if kind.exit_code == code), FedauditError)
    return kind(f"At {name.removeprefix('node ')}: {said[1].strip()}" if name.startswith("node ") else said[1].strip())
