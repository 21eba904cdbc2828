"""A coordinator on the network."""

from collections.abc import Collection
from pathlib import Path

from fedaudit.analyses.registry import chosen_analyses
from fedaudit.config.base import load
from fedaudit.config.study import Study
from fedaudit.coordinator.checkpoint import Checkpoint
from fedaudit.coordinator.run import RunOutput, coordinate
from fedaudit.embedding.scaling import SCALING_FILE
from fedaudit.errors import InputError, listing
from fedaudit.report.outputs import COORDINATORS, staged
from fedaudit.results.schema import Results
from fedaudit.terminal import Terminal
from fedaudit.transport.base import Suspended
from fedaudit.transport.flower.server import serving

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

    def keep(output: RunOutput) -> None:
        try:
            with staged(out, names, force=True) as stage:
                output.write(stage)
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
