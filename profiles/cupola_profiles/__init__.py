"""Spark profiles: the catalogue, and what a list of profiles means on a laptop or a cluster."""

from cupola_profiles.catalogue import Profile, ProfileRegistry, Resolution
from cupola_profiles.placement import Machine, SparkSettings, on_cluster, on_machine

__all__ = [
    "Machine",
    "Profile",
    "ProfileRegistry",
    "Resolution",
    "SparkSettings",
    "on_cluster",
    "on_machine",
]
