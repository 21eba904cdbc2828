"""The groupings that most analyses compare."""

from fedaudit.config.study import SITE, Study


def site_and_target(study: Study) -> list[str]:
    """The site, and then the study's target if it has one."""
    if study.target:
        return [SITE, study.target]
    return [SITE]
