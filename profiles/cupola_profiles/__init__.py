"""Spark profiles: the catalogue, and what a list of profiles means on a laptop or a cluster."""

from cupola_profiles.catalogue import Catalogue, Profile, Resolution
from cupola_profiles.placement import Machine, SparkSettings, on_cluster, on_machine

__all__ = [
    "Catalogue",
    "Machine",
    "Profile",
    "Resolution",
    "SparkSettings",
    "on_cluster",
    "on_machine",
]
