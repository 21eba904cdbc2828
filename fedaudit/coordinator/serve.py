"""Run a study as its coordinator, with nodes that come over the network or through a mailbox."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fedaudit.analyses.loading import load_study_plugins
from fedaudit.config.base import load
from fedaudit.config.study import Coordinator, Study
from fedaudit.coordinator.checkpoint import Checkpoint
from fedaudit.coordinator.folder import CHECKPOINT, OUTBOX, alone_with
from fedaudit.coordinator.run import RunOutput, coordinate
from fedaudit.embedding.scaling import SCALING_FILE
from fedaudit.errors import FedauditError, InputError, error_with_status, listing
from fedaudit.files import PAGE, RESULTS
from fedaudit.report.outputs import COORDINATORS, staged, write_report
from fedaudit.report.tables import concluded
from fedaudit.results.schema import Results, read_results
from fedaudit.terminal import Terminal
from fedaudit.transport.base import Link, Suspended
from fedaudit.transport.flower.server import serving
from fedaudit.transport.mailbox import CoordinatorMailbox
from fedaudit.transport.outbox import Outbox
from fedaudit.transport.post import Post, Routes, Waiting

_REPORT_FILES = ("figures", "maps", PAGE)


def serve_study(
    path: Path,
    out: Path,
    terminal: Terminal,
    *,
    force: bool = False,
    without: Collection[str] = (),
    report: bool = True,
    mailbox: Path | None = None,
    once: bool = False,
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
    mailbox
        A folder through which nodes can take part, besides the network.
    once
        Whether to do only what can be done now. After the run's end it then begins no other, unless ``force`` is true.

    Raises
    ------
    InputError
        If the study file, ``without`` or the output folder cannot be used. No node has been asked anything then.
    Busy
        If another coordinator is running with the same output folder.
    Waiting
        With ``once``, if the run goes on.
    Suspended
        If the run broke off. The same call resumes it.
    """
    study = load(Study, path)
    load_study_plugins(study)
    settings = study.coordinator
    if settings is None:
        raise InputError(f"{path} needs a [coordinator] table with a certificate and a key.")
    present = _nodes_to_wait_for(study, without)
    with alone_with(out) as folder:
        run = _Run(study, out, terminal, Checkpoint(folder, study), Outbox(folder / OUTBOX, study.digest, study.name))
        if once and not force and run.is_closed():
            results = read_results(out / RESULTS)
        else:
            run.prepare(force=force, once=once)
            with _advising_to_resume(), ExitStack() as network:
                routes = _routes(study, settings, mailbox, terminal, network)
                post = Post(run.outbox, routes, once=once, timeout=settings.timeout, say=terminal.status)
                results = run.go_on(post, present, without)
        if report and not (out / PAGE).exists():
            terminal.status("Drawing the report")
            _draw_report(results, out)
    return results


@contextmanager
def _advising_to_resume() -> Iterator[None]:
    try:
        yield
    except Waiting:
        raise
    except Suspended as error:
        raise Suspended(
            f"{error}\nThe same command resumes the run. Nodes wait for as long as their patience."
        ) from None


@dataclass(frozen=True)
class _Run:
    """The run in one output folder, as far as earlier processes have brought it."""

    study: Study
    out: Path
    terminal: Terminal
    checkpoint: Checkpoint
    outbox: Outbox

    def is_closed(self) -> bool:
        """Whether the folder has this study's results, and nothing is left to deliver."""
        if self.checkpoint.resumes or self.outbox.record.messages or not (self.out / RESULTS).is_file():
            return False
        return read_results(self.out / RESULTS).study.digest == self.study.digest

    def prepare(self, *, force: bool, once: bool) -> None:
        """Decide whether the folder's run goes on or another begins, and try whether the folder can be written."""
        ending = self.outbox.record.ending
        has_failed = bool(ending and ending.exit_code)
        if ending and not force and (once or not has_failed):
            return  # Its last messages are still to be delivered.
        if self.study.dp and self.checkpoint.other_release:
            raise InputError(
                f"The private run in {self.out / CHECKPOINT} was begun with fedaudit {self.checkpoint.other_release}. "
                "This release would ask its rounds again, and use up the run's budget before the end. Nothing was "
                "asked. Finish the run with that release at every party, and upgrade afterwards. Or give the study a "
                "new name, which starts a new run at full cost."
            )
        # A run that is resumed has passed this test, and may have written its results since.
        with staged(self.out, _output_names(self.study), force or self.checkpoint.resumes):
            pass
        if ending or not self.checkpoint.resumes:
            self.outbox.clear()

    def go_on(self, post: Post, present: Collection[str], without: Collection[str]) -> Results:
        """Take the run to its end, and hand the results or the failure to the nodes."""
        results = None
        if self.outbox.record.ending is None:
            results = self._coordinate(post, present, without)
        yet_to_confirm = post.hand_over()
        ending = self.outbox.record.ending
        if ending and ending.exit_code:
            raise error_with_status(
                ending.exit_code, f"The run has failed: {ending.failure}\nTo try it again, give --force once."
            )
        self.checkpoint.remove()
        if yet_to_confirm:
            self.terminal.say(f"The mailbox has the results for {listing(yet_to_confirm, 50)}, in a last letter.")
        else:
            self.outbox.clear()
        return results or read_results(self.out / RESULTS)

    def _coordinate(self, post: Post, present: Collection[str], without: Collection[str]) -> Results:
        def progress(number: int, total: int | None, purpose: str) -> None:
            post.note_round(number, total, purpose)
            self.terminal.round(number, total, purpose)

        if self.checkpoint.resumes:
            self.terminal.say(f"Resuming the run in {self.out / CHECKPOINT}.")
        if self.checkpoint.other_release:
            self.terminal.say(f"It was begun with fedaudit {self.checkpoint.other_release}, so it starts from round 1.")
        self.checkpoint.begin()
        post.catch_up(present)
        try:
            return coordinate(self.study, post, self._store, progress, self.checkpoint, without)
        except Exception:
            if self.outbox.record.ending:
                with suppress(Suspended):
                    post.hand_over()
            raise

    def _store(self, output: RunOutput) -> None:
        try:
            with staged(self.out, _output_names(self.study), force=True) as stage:
                output.write(stage, report=False)
        except (InputError, OSError) as error:
            raise Suspended(f"The results could not be written. {error}") from None


def _routes(
    study: Study, settings: Coordinator, mailbox: Path | None, terminal: Terminal, network: ExitStack
) -> Routes:
    """The ways to the nodes. The network, once it is started, is stopped by ``network``."""

    @cache
    def listen() -> Link | None:
        try:
            link = network.enter_context(serving(study, settings))
        except FedauditError as error:
            if mailbox is None:
                raise
            terminal.say(f"Only the mailbox can be used. {error}")
            return None
        terminal.say(f"Listening on {settings.host}:{settings.port}.")
        return link

    if mailbox is None:
        listen()  # Without a port nothing can be done, and that should show before the run begins.
        return Routes(listen)
    return Routes(listen, CoordinatorMailbox(mailbox, study, settings))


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
