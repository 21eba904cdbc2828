"""Run a study as its coordinator, with nodes that join over the network."""

from collections.abc import Collection
from pathlib import Path

from fedaudit.analyses.loading import load_study_plugins
from fedaudit.config.base import load
from fedaudit.config.study import Study
from fedaudit.coordinator.checkpoint import Checkpoint
from fedaudit.coordinator.run import RunOutput, coordinate
from fedaudit.embedding.scaling import SCALING_FILE
from fedaudit.errors import FedauditError, InputError, listing
from fedaudit.report.outputs import COORDINATORS, PAGE, staged, write_report
from fedaudit.report.tables import concluded
from fedaudit.results.schema import Results
from fedaudit.terminal import Terminal
from fedaudit.transport.base import Suspended
from fedaudit.transport.flower.server import serving

CHECKPOINT = ".checkpoint"
_REPORT_FILES = ("figures", "maps", PAGE)


def serve_study(
    path: Path,
    out: Path,
    terminal: Terminal,
    *,
    force: bool = False,
    without: Collection[str] = (),
    report: bool = True,
) -> Results:
    """Wait for the nodes, run the study, and write what it found.

    The results, tables and fits are stored before the nodes get the results. The report is drawn only after the
    nodes have been dismissed, so no node waits for it, and a failure to draw loses nothing.

    Parameters
    ----------
    path
        The study file. It needs a ``[coordinator]`` table.
    out
        The output folder. If it holds the checkpoint of an interrupted run of this study, that run is resumed.
    terminal
        Where progress is shown.
    force
        Whether to replace results that ``out`` already holds.
    without
        The nodes of the roster that the run does not wait for.
    report
        Whether to draw the report's page, figures and maps.

    Raises
    ------
    InputError
        If the study file, ``without`` or the output folder cannot be used. No node has been asked anything then.
    Suspended
        If the run broke off. The same call resumes it.
    """
    study = load(Study, path)
    load_study_plugins(study)
    if study.coordinator is None:
        raise InputError(f"{path} needs a [coordinator] table with a certificate and a key.")
    present = _nodes_to_wait_for(study, without)
    checkpoint = Checkpoint(out / CHECKPOINT, study)
    outputs = _output_names(study)
    # This only tries the folder. A run that is resumed has passed the test, and may have written its results since.
    with staged(out, outputs, force or checkpoint.resumes):
        pass

    def store(output: RunOutput) -> None:
        try:
            with staged(out, outputs, force=True) as stage:
                output.write(stage, report=False)
        except (InputError, OSError) as error:
            raise Suspended(f"The results could not be written. {error}") from None

    try:
        with serving(study, study.coordinator) as transport:
            terminal.say(f"Listening on {study.coordinator.host}:{study.coordinator.port}.")
            if checkpoint.resumes:
                terminal.say(f"Resuming the run in {out / CHECKPOINT}.")
            transport.await_nodes(present, lambda absent: terminal.status(f"Waiting for {listing(absent)}"))
            checkpoint.begin()
            results = coordinate(study, transport, store, terminal.round, checkpoint, without)
    except Suspended as error:
        raise Suspended(
            f"{error}\nThe same command resumes the run. Nodes wait for as long as their patience."
        ) from None
    if report:
        terminal.status("Drawing the report")
        _draw_report(results, out)
    return results


def _nodes_to_wait_for(study: Study, without: Collection[str]) -> set[str]:
    unknown = [node for node in without if node not in study.nodes]
    if unknown:
        raise InputError(f"{listing(unknown)} is not on the roster: {listing(study.nodes, 50)}.")
    present = set(study.nodes) - set(without)
    if len(present) < 2:
        raise InputError("A run needs two nodes or more.")
    return present


def _output_names(study: Study) -> tuple[str, ...]:
    """The files and folders that a run of this study replaces in the output folder."""
    if study.embedding.may_pool:
        return (SCALING_FILE, *COORDINATORS)
    return COORDINATORS


def _draw_report(results: Results, out: Path) -> None:
    try:
        with staged(out, _REPORT_FILES, force=True) as stage:
            write_report(concluded(results), stage)
    except Exception as error:
        raise FedauditError(
            f"The report could not be drawn ({type(error).__name__}: {error}). The run is complete, and its results "
            f"and tables are in {out}. `fedaudit report RESULTS --force` draws the report from them."
        ) from error
