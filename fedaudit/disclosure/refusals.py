"""The ways in which a request can be refused, each with a code."""

from collections.abc import Iterable
from enum import StrEnum

from fedaudit.errors import PolicyError


class Rule(StrEnum):
    """The rule that withholds an answer. Results store these values, so they never change."""

    # What the sites approved
    ANALYSIS_NOT_ALLOWED = "analysis_not_allowed"
    """A site's policy lists the analyses that it serves, and this is none of them."""
    FEATURES_NOT_ALLOWED = "features_not_allowed"
    """A site's policy lists the feature sets that it serves, and this is none of them."""
    NOT_APPROVED = "not_approved"
    """A site approved the study before the list of releases had this analysis."""
    NOT_LISTED = "not_listed"
    """The study's list of releases has no such query, or does not have it for these sites."""
    WIDTH_NOT_LISTED = "width_not_listed"
    """A view has more columns than the list of releases allows, or none."""

    # Why a site sits out of the whole run
    NODE_ABSENT = "node_absent"
    """The site's node did not take part in the handshake."""
    SMALL_PART = "small_part"
    """The site has fewer than ``min_cell`` people in its training rows, or in a fold."""

    # Which people a request selects
    NO_SUCH_HALF = "no_such_half"
    """The request names a half that is not one of the study's two halves of the training rows."""
    HALF_WITH_TARGET = "half_with_target"
    """A half of the training rows would be multiplied by the target, or harmonized with it."""
    HALF_BY_LEVEL = "half_by_level"
    """A half of the training rows would be divided by the levels of the target."""
    SMALL_HALF = "small_half"
    """A site's probe half has some people, but fewer than ``min_cell``."""
    NOBODY_SELECTED = "nobody_selected"
    """The request asks no site, or asks one that sits out or has none of the selected people."""
    TOO_FEW_TO_FIT = "too_few_to_fit"
    """A site would fit a step, such as a harmonizer, on fewer than ``min_cell`` people."""
    ONLY_AS_TOTAL = "only_as_total"
    """The statistic leaves only as a sum over all sites, and was asked of some or of each."""

    # How many columns an answer has
    WIDE_FEATURES = "wide_features"
    """A feature set has as many columns as a part of the split has people, without ``allow_wide``."""
    WIDE_COVARIANCE = "wide_covariance"
    """A wide covariance is of other rows than the training rows, without ``allow_wide``."""
    MANY_VARIABLES = "many_variables"
    """A group has under three people for each column of the variables that multiply the features."""
    PROJECTED = "projected"
    """The feature set is audited in a projection, and the request needs its own columns."""
    COLUMNS_PER_PERSON = "columns_per_person"
    """A site's means by level of the target would exceed its ``max_columns_per_person``."""

    # Counts of people
    MIN_COUNT = "min_count"
    """The answer would show a head count that is below a site's ``min_count``."""
    TOO_FEW_SCORED = "too_few_scored"
    """Predictions would be counted in a group of fewer than ``min_cell`` people."""

    # Sums over small groups
    SMALL_CONTRAST = "small_contrast"
    """Fewer than ``min_cell`` people tell a level of a covariate from its other levels."""
    SMALL_COVARIANCE = "small_covariance"
    """A site's or a level's covariance would rest on too few people, or give away one that does."""
    SMALL_POOLED_CELL = "small_pooled_cell"
    """The whole consortium has too few people in a part of the split, or at a level within it."""
    STEERABLE_CELL = "steerable_cell"
    """A crafted harmonizer could bring a site's small cell out of a pooled sum."""
    STEERABLE_CONTRAST = "steerable_contrast"
    """A crafted harmonizer could bring a site's few people at a level of a covariate out of a pooled sum."""
    SMALL_FITTED_CELL = "small_fitted_cell"
    """A pooled covariance follows a step that was fitted on rows in which a site has a small cell."""
    TOO_FEW_TO_CENTRE = "too_few_to_centre"
    """Products with a covariate would be taken around a site's mean of fewer than ``min_cell`` people."""
    WEIGHS_SMALL_PART = "weighs_small_part"
    """Products with a covariate could give a strict site's whole sum, and so that of a part under ``min_cell``."""
    CLIPPED_PEOPLE = "clipped_people"
    """Beside the plain sums, the clipped form could describe one person at a strict site."""
    LEVEL_BESIDE_SITES = "level_beside_sites"
    """A level's pooled sum, less the sums of whole sites, would rest on fewer than ``min_cell`` people."""

    # Answers that can be attributed to a site
    NO_SITE_RELEASES = "no_site_releases"
    """The site's policy turns ``allow_site_releases`` off."""
    FULL_WIDTH = "full_width"
    """The answer is wider than the site's ``max_components``, without ``allow_full_width``."""
    COVERS_LIMIT = "covers_limit"
    """The site's sums, taken from the total, would give those of a site with a stricter policy."""
    SMALL_SITE_CELL = "small_site_cell"
    """The site has a cell under ``min_cell``, or holds a cell back to cover another site's small one."""
    COVERS_CONTRAST = "covers_contrast"
    """The site holds its products with a covariate back to cover another site's small group."""

    # What only a site itself can check
    DECLINED = "declined"
    """A site checked the request against its own data, and objected."""

    # What the gate keeps track of during a run
    ROSTER_INCOMPLETE = "roster_incomplete"
    """The run would go without a node of the roster, and the site's policy does not set ``min_nodes``."""
    MIN_NODES = "min_nodes"
    """Fewer nodes would take part than the site's ``min_nodes``."""
    BEFORE_SCALING = "before_scaling"
    """Embeddings wait for the consortium's scaling, and the statistic is not the one that gives it."""
    SHAPE_NOT_LISTED = "shape_not_listed"
    """The answer would be larger than its entry on the list of releases, or have other fields."""
    ENTRY_SPENT = "entry_spent"
    """An entry of the list of releases has answered as many different queries as it may."""
    VIEW_CHANGED = "view_changed"
    """A view comes with other numbers than at its first use in the run."""
    SCORING_OVER = "scoring_over"
    """A new classifier would be scored after the run's one round of scoring."""
    MAX_RUNS = "max_runs"
    """The study has been run as often as the site's ``max_runs`` allows."""
    MAX_ROUNDS = "max_rounds"
    """The run has had as many rounds of statistics as the site's ``max_rounds`` allows."""
    MAX_BYTES = "max_bytes"
    """The reply would take the run beyond the site's ``max_bytes``."""
    EPSILON_SPENT = "epsilon_spent"
    """In ``dp`` mode, the answer would cost someone more than the study's ε."""

    # Studies with differential privacy
    NO_PRIVATE_FORM = "no_private_form"
    """The statistic is an exact one, with no bound on how far one person can move it."""
    SERVES_NO_ANALYSIS = "serves_no_analysis"
    """The private statistic belongs to analyses that the study does not run."""
    NOT_WHOLE_PARTS = "not_whole_parts"
    """The request leaves out a site, or divides a part of the split further."""
    NOT_SHARED = "not_shared"
    """The request asks for a masked sum that is no plain sum of shared noise."""
    STEP_NOT_PUBLIC = "step_not_public"
    """A step depends on the site's data, so one person could move the others' values."""
    NOT_ONE_STEP = "not_one_step"
    """The features pass through no step, or through several."""


class Withheld(PolicyError):
    """A release is not allowed. The text rests on policies and announced head counts alone.

    Parameters
    ----------
    text
        The reason, as a clause that can follow "because".
    code
        The rule that applies.
    sites
        The sites that the text names.
    """

    def __init__(self, text: str, code: Rule, sites: Iterable[str] = ()) -> None:
        super().__init__(text)
        self.code = code
        self.sites = tuple(sites)

    def copy(self) -> "Withheld":
        """The same refusal without a traceback, which would keep a whole query in memory."""
        return Withheld(str(self), self.code, self.sites)

    def __reduce__(self) -> tuple[type["Withheld"], tuple[str, Rule, tuple[str, ...]]]:
        # By default an exception is rebuilt from its text alone, as when a process pool hands it back.
        return Withheld, (str(self), self.code, self.sites)
