"""What ``fedaudit simulate`` starts for each site, unless it rehearses a policy. It is no command of ``fedaudit``."""

from pathlib import Path

import typer

from fedaudit.cli import main
from fedaudit.cli.node import take_part
from fedaudit.cli.options import NoReport
from fedaudit.config.policy import HolderPolicy
from fedaudit.errors import PolicyError
from fedaudit.simulation.deployment import is_deployed
from fedaudit.simulation.points import leave_scores
from fedaudit.site.loading import load_site

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def held_node(site: Path, no_report: NoReport = False) -> None:
    """Serve a coordinator on this machine with the holder's policy, in the place of the site file's."""
    settings = load_site(site)
    if not is_deployed(settings):
        raise PolicyError("A node that withholds nothing serves only a simulation on its own machine.")
    policy = HolderPolicy.for_components(settings.policy.max_components)
    served = take_part(settings.model_copy(update={"policy": policy}), report=not no_report)
    leave_scores(served.local, site)


if __name__ == "__main__":
    main(command=app)
