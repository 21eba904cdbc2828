"""A coordinator on the network."""

from collections.abc import Collection
from pathlib import Path

from fedaudit.analyses.base import chosen_analyses
from fedaudit.config.base import load
from fedaudit.config.study import Study
from fedaudit.errors import InputError, listing
from fedaudit.features.scaling import SCALING_FILE
from fedaudit.federation.checkpoint import Checkpoint
from fedaudit.federation.flower.server import serving
from fedaudit.federation.transport import Suspended
from fedaudit.report.outputs import COORDINATORS, staged
from fedaudit.report.results import Results
from fedaudit.run.coordinator import Harvest, coordinate
from fedaudit.terminal import Terminal

CHECKPOINT = ".checkpoint"


def serve_study(
    path: Path, out: Path, terminal: Terminal, *, force: bool = False, without: Collection[str] = ()
) -> Results:
    study = load(Study, path)
    chosen_analyses(study)
    if study.coordinator is None:
        raise InputError(f"{path} needs a [coordinator] table with a certificate and a key.")
    if unknown := [node for node in without if node not in study.nodes]:
        raise InputError(f"{listing(unknown)} is not on the roster: {listing(study.nodes, 50)}.")
    if len(present := set(study.nodes) - set(without)) < 2:
        raise InputError("A run needs two nodes or more.")
    checkpoint = Checkpoint(out / CHECKPOINT, study)
    names = (SCALING_FILE,) * study.embedding.may_pool + COORDINATORS
    # A run that is resumed has passed this test, and may have written its results since.
    with staged(out, names, force or checkpoint.resumes):
        pass

    def keep(harvest: Harvest) -> None:
        try:
            with staged(out, names, force=True) as stage:
                harvest.write(stage)
        except (InputError, OSError) as error:
            raise Suspended(f"The results could not be written. {error}") from None

    try:
        with serving(study, study.coordinator) as transport:
            terminal.say(f"Listening on {study.coordinator.host}:{study.coordinator.port}.")
            if checkpoint.resumes:
                terminal.say(f"Resuming the run in {out / CHECKPOINT}.")
            transport.await_nodes(present, lambda absent: terminal.status(f"Waiting for {listing(absent)}"))
            checkpoint.begin()
            return coordinate(study, transport, keep, terminal.round, checkpoint, without)
    except Suspended as error:
        raise Suspended(
            f"{error}\nThe same command resumes the run. Nodes wait for as long as their patience."
        ) from None
