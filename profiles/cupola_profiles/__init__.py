"""Resolves Spark profiles into the settings that they mean on a laptop or a cluster."""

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
