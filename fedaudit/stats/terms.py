"""The groupings and the variables that several analyses look at."""

from fedaudit.config.study import SITE, Study

AGE = "age"


def site_and_target(study: Study) -> list[str]:
    """The site, and then the study's target if it has one."""
    if study.target:
        return [SITE, study.target]
    return [SITE]


def has_continuous_age(study: Study) -> bool:
    return AGE in study.variables and not study.levels(AGE)
