"""Files that hold a person's runs joined end to end. XCP-D and the HCP's pipelines write them beside the runs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from fedaudit.inputs import bids
from fedaudit.inputs.kinds import File

_BY_XCP_D = re.compile(r"_(seg|atlas)-|_desc-(denoised|residual|interpolated)")
_RUN_OF_THE_HCP = re.compile(r"(?P<task>rfMRI_REST)(?P<day>\d*)(?P<field>_7T)?_(LR|RL|AP|PA)(?=[_.])")


def without_joined_runs(files: Sequence[File]) -> list[File]:
    """Leave out each file that has the name of the same person's runs, without their run and phase direction."""
    parts: dict[tuple[str, str], list[Path]] = defaultdict(list)
    for file in files:
        for name in _names_when_joined(file.path.name):
            parts[file.participant, name].append(file.path)
    return [file for file in files if not _is_joined(file.path, parts[file.participant, file.path.name])]


def _names_when_joined(name: str) -> set[str]:
    names = {
        _RUN_OF_THE_HCP.sub(r"\g<task>\g<field>", name),
        _RUN_OF_THE_HCP.sub(r"\g<task>\g<day>\g<field>", name),
    }
    if _BY_XCP_D.search(name):
        # Older releases keep the direction of the first run in the name.
        names |= {re.sub("_run-[^_]+", "", name), re.sub("_(run|dir)-[^_]+", "", name)}
    return names - {name}


def _is_joined(path: Path, parts: Sequence[Path]) -> bool:
    if len(parts) != 1:
        return bool(parts)
    # A first run often has no number, beside a second that has one. Joined runs would be longer than that one.
    frames = bids.recorded_frames(path)
    frames_of_part = bids.recorded_frames(parts[0])
    if frames is None or frames_of_part is None:
        return True
    return frames > frames_of_part
