"""Every kind of message that can leave a node."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, RootModel

from fedaudit.config.policy import Policy
from fedaudit.core.wire import Blob, Layout, Model


class FeatureDescription(Model):
    width: PositiveInt
    columns: str
    """A hash of the sorted column names."""
    fingerprint: dict[str, str]


class Hello(Model):
    """A node's side of the handshake. It holds nothing that depends on participants."""

    run: str
    version: str
    terms: dict[str, Any]
    """The node's copy of the study."""
    features: dict[str, FeatureDescription]
    policy: Policy
    masking_key: Blob


class HeadCount(Model):
    sizes: dict[str, NonNegativeInt]
    """People in each part of the split."""
    probes: NonNegativeInt
    """People in the half of the training rows that trains the leakage probe."""
    left_out: NonNegativeInt
    totals: dict[str, tuple[NonNegativeInt, ...] | None]
    """People at each level of each categorical variable. None if one of the counts is under ``min_count``."""
    levels: dict[str, tuple[NonNegativeInt, ...]]
    """For each part, people at each level of the target. Like ``crossed`` it is for planning, and a lower bound."""
    crossed: dict[str, dict[str, tuple[tuple[NonNegativeInt, ...], ...]]]
    """For each other categorical variable, and each part and half: people by the target's level and by its own."""


class Census(Model):
    transcript: str
    sites: dict[str, HeadCount]
    columns: dict[str, tuple[str, ...]]
    """From the first node only: the sorted column names of the sets to decode, which all nodes are known to share."""


class Signed(Model):
    """A ``Hello`` or a ``Census``, which the coordinator passes on to the other nodes and cannot alter."""

    kind: Literal["signed"] = "signed"
    content: Blob
    signature: Blob


class Segment(Model):
    """Consecutive values of the answer to one question."""

    question: NonNegativeInt
    site: str | None
    """The site whose own values these are, or None if they are a masked share of a sum."""
    layout: Layout
    start: NonNegativeInt
    data: Blob


class Slice(Model):
    kind: Literal["slice"] = "slice"
    segments: tuple[Segment, ...]
    more: bool


class Received(Model):
    kind: Literal["received"] = "received"


class Reason(StrEnum):
    """All that a node says about a failure. The details stay in its own log."""

    MESSAGE = "it got a message that it does not understand, or did not expect"
    HANDSHAKE = "the handshake does not match its roster or its study"
    POLICY = "its policy forbids what was asked"
    OVERFLOW = "a value is too large to be summed exactly"
    LOCAL = "something failed there; its operator has the details"


class Failure(Model):
    kind: Literal["failure"] = "failure"
    reason: Reason


AnyReply = Signed | Slice | Received | Failure


class Reply(RootModel[Annotated[AnyReply, Field(discriminator="kind")]]):
    pass
