"""The annotated files that ``fedaudit init`` starts from. coordinator/ and sites/ hold copies to read."""

import textwrap
import tomllib

from fedaudit.config.base import Settings
from fedaudit.config.policy import Policy
from fedaudit.config.study import Coordinator, Study, Variable

_COMMENT = textwrap.TextWrapper(116, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)


def _with_definitions(kind: type[Settings], *lines: str) -> str:
    """Lines of TOML, each under a comment with its key's definition. A line may itself be commented out."""
    blocks = []
    for line in lines:
        key = line.removeprefix("# ").partition(" =")[0]
        comment = _COMMENT.fill(kind.definition(key))
        blocks.append(f"{comment}\n{line}")
    return "\n\n".join(blocks)


_TERMS = _with_definitions(
    Study,
    "# synthetic = true",
    "# simulated = true",
    'features = ["fnc", "alff"]',
    '# logs = ["alff"]',
    "analyses = []",
    'target = "diagnosis"',
    'covariates = ["age", "sex"]',
    '# nuisance = ["mean_fd"]',
    '# groups = "family"',
    '# batch = "scanner"',
    "components = 20",
    "standardize = true",
    "test_fraction = 0.3",
    "# folds = 5",
    'protocol = "inductive"',
    "final_fit = false",
    "pairs = []",
    "refit_without_site = false",
    '# decode = ["fnc", "alff"]',
    "seed = 0",
    "min_cell = 1",
    "# dp = { epsilon = 4, delta = 1e-5 }",
)
_LISTENING = _with_definitions(Coordinator, 'certificate = "server.pem"', 'key = "server.key"', "timeout = 3600")
_POLICY = _with_definitions(
    Policy,
    '# analyses = ["permanova"]',
    '# features = ["alff"]',
    "# min_nodes = 4",
    "min_cell = 5",
    "min_count = 1",
    "allow_site_releases = true",
    "max_components = 20",
    "allow_full_width = false",
    "max_columns_per_person = 0.05",
    "allow_wide = false",
    "allow_dominant = false",
    "max_runs = 5",
    "max_rounds = 200",
    "max_bytes = 10_000_000_000",
    "# dp = { epsilon = 4, delta = 1e-5 }",
    "# honest_nodes = 3",
)

STUDY = f"""\
# A study. Sites get it in the invitation, without your comments, and each must approve it.
# Paths start from the folder of this file. Values shown are the defaults, unless a comment says otherwise.
format_version = 1
name = "example study"

{_TERMS}

# Required. Someone who lacks one of these is left out of the whole run, and counted. With missing = "impute" in a
# variable's table, their site draws a value for them instead. docs/designs.md says what each choice costs.
[variables.age]
range = [0, 120]

[variables.sex]
levels = ["F", "M"]

[variables.diagnosis]
levels = ["control", "patient"]

# One table for each harmonizer to compare with the raw features.
[harmonizers.combat]
method = "combat"                # or "covbat", "align", "leace"; "blend" for rows to share
empirical_bayes = "parametric"   # or "nonparametric", or "none"
mean_only = false
# reference = "North"            # a site that stays as it is
# fit_on = "control"             # learn from one level of the target
# knots = {{ age = [10, 14, 18] }} # a natural cubic spline

# For feature sets that sites embed from their own scans. docs/embedding.md has all the keys.
[embedding]
frames = 200                     # what every encoder gets of each run
scaling = "consortium"
# models.brainlm = {{ name = "old_13M" }}   # then add "brainlm" to features

# For decoding's brain maps and means by network. Only the coordinator reads these files.
[regions]
# atlas = "atlas.nii.gz"
# networks = "networks.tsv"      # columns region and network

# How `fedaudit serve` listens. Sites do not get this table.
[coordinator]
host = "0.0.0.0"
port = 9443

{_LISTENING}

# The roster: `fedaudit invite` and `fedaudit admit` add a table [nodes.NAME] below for each request.
# Set at_coordinator = true in that of a node which the coordinator's own institution runs.
# Set optional = true in that of a node which may be away or leave. One that joins later gets it anyway.
"""

USUAL_VARIABLES = {name: Variable(**table) for name, table in tomllib.loads(STUDY)["variables"].items()}
"""What a site can prepare for before it has seen the study."""

SITE = f"""\
# One node. This file stays at the site, but the other nodes and the coordinator are told its [policy].
# Paths start from its folder.
format_version = 1
name = "north"                # this node's name on the study's roster
key = "node.key"              # private: never send it
study = "study/study.toml"    # written by `fedaudit join`
approved = ""                 # written by `fedaudit approve`; the node serves nothing else
approved_releases = 1         # likewise: the version of the list of releases that was approved
plugins = []                  # installed analyses and harmonizers from other packages that this node may run
out = "out"                   # the ledger, this site's report, and harmonized features
state = "state"               # earlier runs and the privacy budget; one folder for all studies of the same people
cover_changes = true          # when people leave or join, leave out a few more, so that no two runs differ by a few

# What may leave. No study or invitation can loosen it. docs/privacy.md says what the limits protect against.
[policy]
{_POLICY}

[coordinator]
address = "unknown.invalid:9443"   # written by `fedaudit join`
ca = "study/ca.pem"
patience = 600                # seconds to keep dialling a coordinator that is not up yet, or has gone

# NIfTI scans, in the place of timeseries. SwiFT needs them. docs/scans.md has the other selectors.
# [scans]
# folder = "derivatives/fmriprep"
# task = "rest"
# space = "MNI152NLin2009cAsym"

# For scans and models. docs/embedding.md explains each key.
[embedding]
device = "auto"               # or cpu, cuda, cuda:N
# fetched = "models"          # the folder that `fedaudit fetch --to` filled
# cache = "out/cache"         # it holds participants' series and embeddings
# atlas = "atlas.nii.gz"      # only if the study's atlas is not A424
# models.brainlm.weights = "checkpoints/old_13M"   # under the study's name for the model

[data]
participants = "participants.tsv"
# timeseries = "timeseries/{{id}}_*.tsv"   # gives fnc, alff and BrainLM's input; several runs are averaged
# tr = 2.0                               # seconds between frames, for participants without a tr of their own
# features.embedding = "embedding.tsv"   # a table for each other feature set of the study

# Three kinds of table may follow.
# [data.columns] has your header for each of the study's variables, as in: sex = "Gender"
# [data.codes.sex] has the study's level for each of your codes, as in: 0 = "F". Give "n/a" to leave people out.
# [data.sites.NAME] has a participants file in which everyone is of that site, and any tr, columns or codes of its own.
"""
