"""Prints pip constraints that hold each of Cupola's dependencies at its floor."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for line in project["dependencies"] + [d for name in extras if name != "dev" for d in extras[name]]:
    requirement = Requirement(line)
    [floor] = [bound.version for bound in requirement.specifier if bound.operator == ">="]
    print(f"{requirement.name}=={floor}")
