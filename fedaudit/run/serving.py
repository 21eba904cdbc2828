"""A coordinator on the network."""

from contextlib import ExitStack
from pathlib import Path

from fedaudit.analyses.base import chosen_analyses
from fedaudit.config.base import load
from fedaudit.config.study import Study
from fedaudit.errors import InputError, listing
from fedaudit.features.scaling import SCALING_FILE
from fedaudit.federation.flower.server import serving
from fedaudit.report.outputs import COORDINATORS, staged
from fedaudit.report.results import Results
from fedaudit.run.coordinator import Harvest, coordinate
from fedaudit.terminal import Terminal


def serve_study(path: Path, out: Path, terminal: Terminal, *, force: bool = False) -> Results:
    study = load(Study, path)
    chosen_analyses(study)
    if study.coordinator is None:
        raise InputError(f"{path} needs a [coordinator] table with a certificate and a key.")
    with ExitStack() as staging:
        stage = staging.enter_context(staged(out, (SCALING_FILE,) * study.embedding.may_pool + COORDINATORS, force))

        def keep(harvest: Harvest) -> None:
            harvest.write(stage)
            staging.close()

        with serving(study, study.coordinator) as transport:
            terminal.say(f"Listening on {study.coordinator.host}:{study.coordinator.port}.")
            transport.await_nodes(study.nodes, lambda absent: terminal.status(f"Waiting for {listing(absent)}"))
            return coordinate(study, transport, keep, terminal.round)
