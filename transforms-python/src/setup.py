"""Foundry's packaging file. Cupola reads the entry point from it and does not run it."""

import os

from setuptools import find_packages, setup

setup(
    name=os.environ["PKG_NAME"],
    version=os.environ["PKG_VERSION"],
    packages=find_packages(exclude=["test"]),
    entry_points={"transforms.pipelines": ["root = flights.pipeline:pipeline"]},
)
