"""What a reader of the results must be told: who sat out, and what was set aside or not computed."""

from pydantic import BaseModel, ConfigDict

NOT_COMPUTED = "not_computed"
UNKNOWN = "unknown"
"""The code of a note in results that were stored without codes."""


class Note(BaseModel):
    """A sentence for people, with a code for programs. The wording may change between releases, and the code stays."""

    model_config = ConfigDict(frozen=True)

    code: str
    text: str
    reason: str | None = None
    """The code of the refusal that led to this note, if one did."""
    sites: tuple[str, ...] = ()
    """The sites that the note is about."""
