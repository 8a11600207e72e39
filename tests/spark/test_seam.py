"""Only cupola.spark may use what classic Spark has and Spark Connect lacks."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SEAM = ROOT / "runtime/cupola/spark"
CLASSIC_ONLY = {
    *("SparkContext", "SparkConf", "SparkFiles", "RDD", "py4j", "sparkContext", "rdd"),
    *("_jvm", "_jsc", "_jdf", "_jc", "_jrdd", "_jconf", "_jsparkSession", "_sc", "_gateway"),
    *("getActiveSession", "_instantiatedSession", "_activeSession", "_collect_as_arrow"),
}


def uses_in(source):
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            is_own = node.attr == "_jvm" and ast.unparse(node.value) == "self"
            names = [] if is_own else [node.attr]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            modules = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            names = ".".join(modules).split(".")
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "getattr":
            names = [getattr(node.args[1], "value", None)]
        else:
            continue
        found += [f"{node.lineno}: {name}" for name in names if name in CLASSIC_ONLY]
    return found


@pytest.mark.parametrize(
    "source",
    [
        "spark.sparkContext.master",
        "self._spark._jvm",
        "frame.rdd.map(f)",
        "from pyspark import SparkContext as Context",
        "from py4j.protocol import Py4JError",
        "getattr(frame, '_jdf')",
    ],
)
def test_the_scan_finds_each_way_in(source):
    assert uses_in(source)


def test_nothing_outside_the_seam_touches_sparks_internals():
    files = [
        file for top in ("runtime", "adapters", "profiles") for file in ROOT.glob(f"{top}/**/*.py")
    ]
    assert any(uses_in(file.read_text()) for file in files if file.is_relative_to(SEAM))
    assert not [
        f"{file.relative_to(ROOT)}:{use}"
        for file in files
        if not file.is_relative_to(SEAM)
        for use in uses_in(file.read_text())
    ]
