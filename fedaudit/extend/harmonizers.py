"""Add a harmonizer from another package: subclass `LocationScaleHarmonizer`, and offer it as an entry point."""

from fedaudit.harmonizers.interface import LocationScaleHarmonizer, SiteMoments

__all__ = ["LocationScaleHarmonizer", "SiteMoments"]
