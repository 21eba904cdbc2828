"""One folder for each analysis. Its ``analysis.py`` ties together its computation, findings, figures and section.

Importing this package registers every built-in analysis, and with them every statistic and step that a node can run.
"""

from fedaudit.analyses.classifiers.analysis import ClassifiersAnalysis
from fedaudit.analyses.cohort.analysis import CohortAnalysis
from fedaudit.analyses.controlled.analysis import ControlledAnalysis
from fedaudit.analyses.decoding.analysis import DecodingAnalysis
from fedaudit.analyses.leakage.analysis import LeakageAnalysis
from fedaudit.analyses.permanova.analysis import PermanovaAnalysis
from fedaudit.analyses.projections.analysis import ProjectionsAnalysis
from fedaudit.analyses.registry import add_built_in
from fedaudit.analyses.regression.analysis import RegressionAnalysis
from fedaudit.stats import quartiles  # noqa: F401  # no analysis needs its statistic, but an encoder's scaling does
from fedaudit.stats.private import centre  # noqa: F401  # every private run needs its statistic

# In the order of the report.
add_built_in("cohort", CohortAnalysis())
add_built_in("projections", ProjectionsAnalysis())
add_built_in("permanova", PermanovaAnalysis())
add_built_in("classifiers", ClassifiersAnalysis())
add_built_in("regression", RegressionAnalysis())
add_built_in("controlled", ControlledAnalysis())
add_built_in("decoding", DecodingAnalysis())
add_built_in("leakage", LeakageAnalysis())
