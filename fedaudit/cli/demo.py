"""``fedaudit demo``."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from fedaudit.cli.options import Force, InProcess, NoReport, Out, conclude
from fedaudit.terminal import Terminal


def demo(
    out: Out = Path("fedaudit-demo"),
    scans: Annotated[
        bool, typer.Option("--scans", help="Start from generated scans and an untrained model. Needs the embed extra.")
    ] = False,
    in_process: InProcess = False,
    force: Force = False,
    no_report: NoReport = False,
) -> None:
    """Audit a synthetic consortium with planted effects. Nothing is downloaded.

    Example: fedaudit demo --out demo
    """
    from fedaudit.simulation.simulate import simulate
    from fedaudit.simulation.synthetic import demo_data

    report = not no_report
    with Terminal() as terminal, tempfile.TemporaryDirectory(prefix="fedaudit-") as folder:
        if scans:
            from fedaudit.simulation.synthetic_scans import write_scans

            terminal.say(
                "Synthetic scans with a planted site effect and a weaker diagnosis effect. The model is untrained."
            )
            pooled = write_scans(Path(folder))
        else:
            terminal.say(
                "Synthetic data: both embeddings have a planted diagnosis effect, and scanner_heavy a site effect."
            )
            pooled = demo_data()
        results = simulate(pooled, out, terminal, in_process=in_process, force=force, report=report)
    conclude(results, out, report=report)
