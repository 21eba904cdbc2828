"""``fedaudit simulate``: from pooled data to an output folder, with the nodes as processes or in this one."""

from pathlib import Path

from fedaudit.analyses.projections.points import Scores
from fedaudit.embedding.scaling import SCALING_FILE
from fedaudit.files import RESULTS
from fedaudit.processes import removed_if_killed, scratch_folder
from fedaudit.report.figures import figures
from fedaudit.report.outputs import COORDINATORS, staged, write_report
from fedaudit.report.paper.files import MANUSCRIPT, save_manuscript
from fedaudit.results.schema import Results, read_results
from fedaudit.simulation.beside import in_a_fork, shared_with_forks
from fedaudit.simulation.cautions import add_cautions
from fedaudit.simulation.consortium import SITES, Consortium, NodeRemarks, notes_from, write_consortium_pages
from fedaudit.simulation.deployment import fill_the_cache, write_deployment
from fedaudit.simulation.partition import partition_by_site
from fedaudit.simulation.points import collect_scores, scores_at
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.reading import Workspace, account_of_run, consortium_of
from fedaudit.simulation.supervisor import run_as_processes
from fedaudit.terminal import Terminal


def simulate(
    pooled: Pooled,
    out: Path,
    terminal: Terminal,
    *,
    in_process: bool = False,
    force: bool = False,
    report: bool = True,
    manuscript: bool = False,
) -> Results:
    """Divide pooled data by site, audit them as a consortium would, and write the outputs.

    Parameters
    ----------
    pooled
        The data, and what the user has said of the study.
    out
        It gets the coordinator's outputs, and each node's under ``sites``. A run that fails leaves it as it was.
    terminal
        It is told the progress, and what was assumed.
    in_process
        Keep the nodes in this process. Otherwise each is a ``fedaudit node`` that dials over TLS on loopback.
    force
        Replace results that ``out`` already holds.
    report
        Draw the pages, figures and maps.
    manuscript
        Also write the figures and the paper's tables in the forms that a manuscript takes.
    """
    names: tuple[str, ...] = (SITES, *COORDINATORS)
    if pooled.embedding().may_pool:
        names = (SCALING_FILE, *names)
    # Both folders come to hold participants' rows.
    with staged(out, names, force) as stage, removed_if_killed(stage), scratch_folder() as scratch:
        terminal.status("Reading the data")
        if in_process:
            workspace = Workspace(out=stage, cache=scratch / "cache")
            consortium = _run_in_this_process(pooled, workspace, terminal)
            people = scores_at(consortium.nodes.values()) if report or manuscript else None
            results = read_results(stage / RESULTS)
            if report:
                terminal.status("Drawing the report")
            for note in _write_on_two_cores(consortium, results, people, stage, report=report):
                terminal.say(note)
        else:
            deployment = write_deployment(pooled, scratch, stage / SITES, terminal.say)
            fill_the_cache(deployment, terminal)
            account = run_as_processes(deployment, stage, terminal, report=report)
            add_cautions(stage, account.cautions)
            people = collect_scores(deployment.site_files.values())
            results = read_results(stage / RESULTS)
            if report:
                terminal.status("Drawing the report")
                write_report(results, stage, people)
        if report:
            write_consortium_pages(results, stage)
    if manuscript:
        terminal.status("Writing the figures and tables for a manuscript")
        save_manuscript(results, out / MANUSCRIPT, people, force=force)
    return results


def _run_in_this_process(pooled: Pooled, workspace: Workspace, terminal: Terminal) -> Consortium:
    """Run the study, and write the coordinator's results."""
    partition = partition_by_site(pooled, terminal.say)
    consortium = consortium_of(partition, terminal, workspace)
    terminal.say(str(account_of_run(partition, consortium)))
    for note in consortium.notes_for_operators():
        terminal.say(note)
    output = consortium.run(terminal.round)
    terminal.status("Writing the results")
    output.write(workspace.out, report=False)
    return consortium


def _write_on_two_cores(
    consortium: Consortium, results: Results, people: Scores | None, folder: Path, *, report: bool
) -> list[str]:
    """Write each node's own files, and the report if it is wanted. Returns the notes on the harmonized values."""
    unwritten = shared_with_forks(list(consortium.nodes))

    def write_sites() -> dict[str, NodeRemarks]:
        remarks = {}
        for name in unwritten:
            consortium.write_site(name, folder, report)
            remarks[name] = consortium.remarks_at(name)
        return remarks

    with in_a_fork(write_sites) as written_by_the_fork:
        if report:
            write_report(results, folder, people)
            figures(results)  # The sites' copies of the report have no points. Their figures are kept until needed.
        remarks = write_sites() | written_by_the_fork()
    return notes_from(remarks[name] for name in consortium.nodes)
