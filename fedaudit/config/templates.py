"""The annotated files that ``fedaudit init`` starts from. coordinator/ and sites/ hold copies to read."""

import tomllib

from fedaudit.config.study import Variable

STUDY = """\
# A study. Sites get it in the invitation, without your comments, and each must approve it.
# Paths start from the folder of this file. Values shown are the defaults, unless a comment says otherwise.
format_version = 1
name = "example study"
# synthetic = true            # the data are generated, and every output must say so
# simulated = true            # all nodes run on one machine, and the methods paragraph says so

# Required. fnc and alff can come from time series; any other name is a feature table at each site.
features = ["fnc", "alff"]
analyses = []                 # empty for all; or for example ["permanova", "classifiers"]
target = "diagnosis"          # the categorical variable that site is weighed against
covariates = ["age", "sex"]   # what harmonization preserves; never the target
components = 20
test_fraction = 0.3           # used at sites whose participants file has no split column
# folds = 5                   # cross-validate instead; a split column is then ignored
protocol = "inductive"        # or "disjoint", or "transductive"
final_fit = false             # also fit each harmonizer on all rows, for use after the audit
pairs = []                    # for the controlled settings, such as [["North", "East"]]; empty for all
# decode = ["fnc", "alff"]    # what decoding predicts from the other feature sets
seed = 0
min_cell = 1                  # raises the min_cell of any site whose own is lower
# dp = { epsilon = 4, delta = 1e-5 }   # noise on all that leaves; docs/dp.md says what else must change

# Required. Someone who lacks one of these is left out, and counted.
[variables.age]
range = [0, 120]

[variables.sex]
levels = ["F", "M"]

[variables.diagnosis]
levels = ["control", "patient"]

# One table for each harmonizer to compare with the raw features.
[harmonizers.combat]
method = "combat"                # or "covbat", or "align"
empirical_bayes = "parametric"   # or "nonparametric", or "none"
mean_only = false
# reference = "North"            # a site that stays as it is
# fit_on = "control"             # learn from one level of the target
# knots = { age = [10, 14, 18] } # a natural cubic spline

# For feature sets that sites embed from their own scans. docs/embedding.md has all the keys.
[embedding]
frames = 200                     # what every encoder gets of each run
scaling = "consortium"
# models.brainlm = { name = "old_13M" }   # then add "brainlm" to features

# For decoding's brain maps and means by network. Only the coordinator reads these files.
[regions]
# atlas = "atlas.nii.gz"
# networks = "networks.tsv"      # columns region and network

# How `fedaudit serve` listens. Sites do not get this table.
[coordinator]
host = "0.0.0.0"
port = 9443
certificate = "server.pem"    # required; it names the host that sites dial, and ca.pem vouches for it
key = "server.key"            # required
timeout = 3600                # seconds to wait for a node to join, to answer, or to come back

# The roster: `fedaudit admit` adds a table [nodes.NAME] below for each node.
# Set at_coordinator = true in that of a node which the coordinator's own institution runs.
"""

USUAL_VARIABLES = {name: Variable(**own) for name, own in tomllib.loads(STUDY)["variables"].items()}
"""What a site can prepare for before it has seen the study."""

SITE = """\
# One node. This file never leaves the site. Paths start from its folder.
format_version = 1
name = "north"                # this node's name on the study's roster
key = "node.key"              # private: never send it
study = "study/study.toml"    # written by `fedaudit join`
approved = ""                 # written by `fedaudit approve`; the node serves nothing else
approved_releases = 1         # likewise: the version of the list of releases that was approved
out = "out"                   # the ledger, this site's report, and harmonized features
state = "state"               # earlier runs and the privacy budget; one folder for all studies of the same people

# What may leave. No study or invitation can loosen it. docs/privacy.md explains each key.
[policy]
# analyses = ["permanova"]    # the only analyses allowed; by default, all of the approved study's
# features = ["alff"]         # the only feature sets allowed, likewise
# min_nodes = 4               # lets a run go on with this many nodes; by default none of the roster may be absent
min_cell = 5                  # the fewest people that a release, or a difference of releases, may describe
min_count = 1                 # smaller head counts by sex, diagnosis and the like are withheld
allow_site_releases = true    # if false, only counts of people can be attributed to this site
max_components = 20           # the most dimensions in a release that can be attributed to one site
allow_full_width = false      # lifts max_components; a consortium of two nodes needs it
max_columns_per_person = 0.05 # a wider feature set is audited in a projection, so that its sums say little of anyone
allow_wide = false            # lifts that cap; sums then show whether a known scan took part, and its diagnosis
allow_dominant = false        # if false, the node stops where one participant would dominate a sum, and names them
max_runs = 5                  # runs of one approved study; each may release all that `fedaudit check` lists
max_rounds = 200              # rounds of statistics in a run
max_bytes = 10_000_000_000    # what a run may send
# dp = { epsilon = 4, delta = 1e-5 }   # serve only studies with [dp], and spend no more than this on all together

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
# timeseries = "timeseries/{id}_*.tsv"   # gives fnc, alff and BrainLM's input; several runs are averaged
# tr = 2.0                               # seconds between frames, for participants without a tr of their own
# features.embedding = "embedding.tsv"   # a table for each other feature set of the study

# Three kinds of table may follow.
# [data.columns] has your header for each of the study's variables, as in: sex = "Gender"
# [data.codes.sex] has the study's level for each of your codes, as in: 0 = "F". Give "n/a" to leave people out.
# [data.sites.NAME] has a participants file in which everyone is of that site, and any tr, columns or codes of its own.
"""
