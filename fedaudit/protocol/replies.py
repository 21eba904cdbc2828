"""Every kind of message that can leave a node."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, RootModel

from fedaudit.config.policy import HolderPolicy, Policy
from fedaudit.protocol.wire import Blob, Layout, Model


class _Described(Model):
    """The manual lists its fields by their docstrings."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class FeatureDescription(_Described):
    """What nodes compare to know that a feature set is the same at each."""

    width: PositiveInt
    """The number of columns."""
    columns: str
    """A hash of the sorted column names."""
    fingerprint: dict[str, str]
    """How it was made: the model and a hash of its weights, the atlas, the scaling and the preprocessing."""


class Hello(_Described):
    """A node's side of the handshake. It holds no count and no feature value.

    A fingerprint lists every template and denoising that any of the site's runs has, so it can tell that an odd run
    exists. In ``dp`` mode a node with such a run does not start.
    """

    run: str
    """The name that the coordinator gave the run."""
    version: str
    """The release of fedaudit."""
    terms: dict[str, Any]
    """The node's copy of the study, with a hash in the place of the roster."""
    features: dict[str, FeatureDescription]
    """A description of each feature set."""
    policy: Policy | HolderPolicy
    """The site's policy."""
    releases: PositiveInt
    """The version of the list of releases that the site has approved."""
    token: str
    """Random, and the same for as long as an unfinished run can be resumed."""
    masking_key: Blob
    """A public key for this handshake alone."""


class HeadCount(_Described):
    """One site's numbers of people. ``disclosure.census`` counts them."""

    sizes: dict[str, NonNegativeInt]
    """People in each part of the split."""
    probes: NonNegativeInt
    """People in the half of the training rows that trains the leakage probe."""
    left_out: NonNegativeInt
    """People who lack a study variable or a feature set."""
    totals: dict[str, tuple[NonNegativeInt, ...] | None]
    """People at each level of each categorical variable. None if one of the counts is under ``min_count``."""
    levels: dict[str, tuple[NonNegativeInt, ...]]
    """For each part, people at each level of the target. Like ``crossed`` it is for planning, and a lower bound."""
    crossed: dict[str, dict[str, tuple[tuple[NonNegativeInt, ...], ...]]]
    """For each other categorical variable, and each part and half: people by the target's level and by its own."""


class Census(_Described):
    """A node's second message in the handshake, once it knows that all nodes run the same study."""

    transcript: str
    """A hash of the coordinator's messages so far."""
    sites: dict[str, HeadCount]
    """Head counts of each site. There are none in ``dp`` mode."""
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
    """Its position among the round's questions."""
    site: str | None
    """The site whose own values these are, or None if they are a masked share of a sum."""
    layout: Layout
    """The shapes of the whole answer."""
    start: NonNegativeInt
    """How many of the answer's values came in earlier segments."""
    data: Blob
    """A site's own values as 64-bit floats, or a masked share as elements of a ring."""


class Objection(StrEnum):
    """Why a site declines one question. The run goes on without that answer."""

    WEIGHT = "the harmonizer would shrink its share of a pooled sum, which would then be the other sites' own"
    LEVERAGE = (
        "a participant there is so extreme in a covariate that its products with the features would be mostly that "
        "person's"
    )
    ALIKE = (
        "most people there have the same value of a variable, or two variables nearly agree, so products with the "
        "features could give the site's own sum, or that of a few people"
    )
    RANGE = "the query's numbers make its values too large to compute with"


class Declined(Model):
    """One site's objection to one question."""

    question: NonNegativeInt
    site: str
    objection: Objection


class Slice(Model):
    """As much of a round's answers as fits into one message. No other reply holds statistics."""

    kind: Literal["slice"] = "slice"
    segments: tuple[Segment, ...]
    declined: tuple[Declined, ...] = ()
    """The segments of these questions hold random bytes."""
    more: bool
    """Whether further slices are waiting."""


class Received(Model):
    """An empty receipt."""

    kind: Literal["received"] = "received"


class Reason(StrEnum):
    """All that a node says about a failure. The details stay in its own log."""

    MESSAGE = "it got a message that it does not understand, or did not expect"
    HANDSHAKE = "the handshake does not match its roster or its study"
    STALE = "it has another version of the study or of fedaudit, and needs the current invitation or release"
    POLICY = "its policy forbids what was asked"
    CONSENT = "its operator must first consent to the difference from an earlier run"
    RESTARTED = "it cannot go on from where it was, and needs a new handshake"
    ANOTHER_RUN = "it has served a part of another run, and its operator must start it again for this one"
    LOCAL = "something failed there; its operator has the details"


class Failure(Model):
    """The node could not, or would not, do what the message asked."""

    kind: Literal["failure"] = "failure"
    reason: Reason


AnyReply = Signed | Slice | Received | Failure


class Reply(RootModel[Annotated[AnyReply, Field(discriminator="kind")]]):
    """Any message from a node, for decoding: ``decode(Reply, data).root``.

    The value that a statistic returns is not a ``Reply``, but a ``wire.Result``. The gate packs those into slices.

    Attributes
    ----------
    root : Signed, Slice, Received or Failure
        The message itself.
    """
