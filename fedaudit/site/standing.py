"""Where a node stands with the coordinator, from one of its processes to the next."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, Field

STANDING = "standing.json"


class Stage(StrEnum):
    """How far the node's last run has come."""

    NONE = "none"
    """It has not been greeted for this study."""
    RUNNING = "running"
    FINISHED = "finished"
    """The results have come."""
    HARMONIZING = "harmonizing"
    """The node has left the run, and has begun to write its own files."""
    OVER = "over"
    FAILED = "failed"
    """The run ended without results."""

    @property
    def has_results(self) -> bool:
        return self in (Stage.FINISHED, Stage.HARMONIZING, Stage.OVER)


class Stop(BaseModel):
    """A failure after which only the operator can let the node answer anything else.

    Whether a query fails can depend on the data, and a failure costs the coordinator nothing. So it gets one failure
    for each time that the operator starts the node, and not one for each time that cron does.
    """

    message: str
    """The hash of the message that failed. That one may be tried again."""
    terms: str
    """A hash of the study and the policy. An operator who changes either has dealt with the failure."""


class Standing(BaseModel):
    """The content of ``standing.json`` in the state folder."""

    format_version: Literal[1] = 1
    study: str = ""
    """The digest of the study that ``stage`` is about."""
    stage: Stage = Stage.NONE
    failure: str = ""
    """Why the run has failed."""
    stop: Stop | None = None
    latest_letter: int = 0
    """The stamp of the newest letter that has come by mailbox. An older one is stale."""
    others: dict[str, "Standing"] = Field(default_factory=dict)
    """Where the node stood in other studies, by their digests. Several site files may share a state folder."""

    def in_study(self, digest: str) -> "Standing":
        """The same content, with the study of this digest as the present one."""
        studies = {**self.others, self.study: self.model_copy(update={"others": {}})}
        studies.pop("", None)
        present = studies.pop(digest, Standing(study=digest))
        return present.model_copy(update={"others": studies, "latest_letter": self.latest_letter})
