"""The people whom the holder's figures show as points.

They are worked out after the run, from the rows that the holder gave its nodes. No gate, message or results file has
them, and a real node has no code that gives them out.
"""

from collections.abc import Iterable
from pathlib import Path

from fedaudit.analyses.projections.points import Scores
from fedaudit.site.node import SiteNode

_FILE = "scores.npz"


def scores_at(nodes: Iterable[SiteNode]) -> Scores | None:
    """Those of everyone who took part at these nodes. None if nobody did, or if the run rehearsed a policy."""
    parts = []
    for local in nodes:
        run = local.finished
        if run and run.results.is_held:
            parts += [Scores.at_site(data, run.results, run.views) for data in run.members]
    return Scores.joined(parts) if parts else None


def leave_scores(local: SiteNode, site_file: Path) -> None:
    """Leave a process's share beside its site file, in the scratch folder that has the same people's rows."""
    if scores := scores_at([local]):
        scores.write(site_file.with_name(_FILE))


def collect_scores(site_files: Iterable[Path]) -> Scores | None:
    """Join what `leave_scores` has left."""
    paths = [site_file.with_name(_FILE) for site_file in site_files]
    parts = [Scores.read(path) for path in paths if path.exists()]
    return Scores.joined(parts) if parts else None
