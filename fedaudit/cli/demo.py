import tempfile
from pathlib import Path

from fedaudit.cli.options import Force, InProcess, Out, conclude
from fedaudit.terminal import Terminal


def demo(out: Out = Path("fedaudit-demo"), in_process: InProcess = False, force: Force = False) -> None:
    """Audit a synthetic consortium with planted effects. Nothing is downloaded."""
    from fedaudit.run.simulation import simulate
    from fedaudit.run.synthetic import write_demo

    with Terminal() as terminal, tempfile.TemporaryDirectory(prefix="fedaudit-") as folder:
        terminal.say(
            "Synthetic data: both embeddings have a planted diagnosis effect, and scanner_heavy a site effect."
        )
        results = simulate(write_demo(Path(folder)), out, terminal, in_process=in_process, force=force)
    conclude(results, out)
