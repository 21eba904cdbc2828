"""How long each site's scans are. Length alone can tell a site, in any features that see whole runs."""

from fedaudit.config.study import Study
from fedaudit.embedding.series import ALFF, FNC
from fedaudit.federation.federation import Federation
from fedaudit.protocol.registry import Query, Release, Rows, statistic
from fedaudit.protocol.selection import ALL_ROWS
from fedaudit.protocol.wire import Result
from fedaudit.results.rows import TableRow


class ScanLength(TableRow):
    table = "scan_lengths"
    site: str
    frames: int
    """The mean over its participants."""


class Frames(Result):
    mean: float


@statistic(Release.SITE)
def mean_frames(rows: Rows, query: Query) -> Frames:
    """The mean number of frames in a run, rounded to a whole number. Discloses that, or 0 if it is not known."""
    return Frames(mean=round(rows.frames().mean()))


def sees_whole_runs(study: Study) -> bool:
    """Whether some feature set is made from all of a run's frames, and not from a fixed number of them."""
    if FNC in study.features or ALFF in study.features:
        return True
    return bool(study.embedding.models) and study.embedding.length is None


async def scan_lengths(federation: Federation) -> list[ScanLength]:
    """A site that brings its features as tables does not know its lengths, and has no row."""
    if not sees_whole_runs(federation.study):
        return []
    answers = await federation.each(mean_frames, Query(rows=ALL_ROWS))
    return [ScanLength(site=site, frames=round(frames.mean)) for site, frames in answers.items() if frames.mean]
