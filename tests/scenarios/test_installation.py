"""The files that name Cupola's dependencies agree with pyproject.toml."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


def lines(name):
    return [line for line in (ROOT / name).read_text().splitlines() if line and line[0] != "#"]


def test_the_platform_file_leaves_out_only_what_a_platform_has():
    expected = [
        line.replace("mlflow", "mlflow-skinny")
        for line in DECLARED
        if not line.startswith(("pyspark", "xgboost", "pytest"))
    ]
    assert lines("requirements-platform.txt") == expected


@pytest.mark.parametrize(("platform", "name"), [("linux", "xgboost-cpu"), ("darwin", "xgboost")])
def test_each_system_gets_one_xgboost_distribution(platform, name):
    choices = [Requirement(line) for line in DECLARED if line.startswith("xgboost")]
    assert [r.name for r in choices if r.marker.evaluate({"sys_platform": platform})] == [name]


def test_the_pins_are_within_the_declared_ranges():
    pins = dict(line.split(" ")[0].split("==") for line in lines("requirements.txt"))
    assert [r for r in map(Requirement, DECLARED) if pins[r.name] not in r.specifier] == []


@pytest.mark.parametrize("suite", ["short.txt", "short_xgboost.txt"])
def test_a_short_suite_names_tests_that_exist(suite):
    for line in lines(f"tests/{suite}"):
        file, _, test = line.partition("[")[0].partition("::")
        assert re.search(rf"^def {test or 'test_.*'}\(", (ROOT / file).read_text(), re.M), line
