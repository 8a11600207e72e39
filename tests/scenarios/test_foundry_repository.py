"""A repository as Foundry exports one, through the command line, with no Java."""

import pytest

from cupola import Workspace

NO_JAVA = {"JAVA_HOME": "/nowhere"}
SOURCE = "transforms-python/src"
RID = "ri.foundry.main.dataset.0a1b2c3d-0000-0000-0000-000000000001"
RAW = "/R&D: [2024] (draft)/raw"


@pytest.fixture
def exported(repo):
    repo.write(
        f"{SOURCE}/setup.py",
        "import os\nname = os.environ['PKG_NAME']\n"
        "entry_points={'transforms.pipelines': ['root = python.pipeline:mine']}",
    )
    repo.write(
        f"{SOURCE}/python/pipeline.py",
        "from transforms.api import Pipeline\nimport python\n"
        "mine = Pipeline()\nmine.discover_transforms(python)",
    )
    repo.write(f"{SOURCE}/python/tests/test_it.py", "import a_test_library")
    repo.write(
        "transforms-shrinkwrap.yml",
        f'mappings:\n- alias: "/old/name"\n  rid: {RID}\n  path: "{RAW}"\n  modes: [READ]',
    )
    repo.write("../shared library/units.py", "FACTOR = 10")
    repo.write("cupola.toml", 'libraries = ["../shared library"]')
    repo.write(
        f"{SOURCE}/python/test_scale-up.py",
        f"""
        import polars as pl
        from transforms.api import Input, IntegerParam, Output, transform_polars
        from units import FACTOR

        @transform_polars(Output("/scaled"), a=Input("{RID}"), b=Input("/old/name"),
                          plus=IntegerParam(0))
        def scale(a, b, plus):
            return pl.concat([a, b]).select(pl.col("n") * FACTOR + plus.value)
        """,
    )
    repo.cupola("import", repo.write("raw.csv", "n\n1\n"), RID)
    return repo


def scaled(repo, branch="master"):
    return Workspace(repo.root / ".cupola", branch).dataset("/scaled").pandas()["n"].tolist()


def test_names_libraries_parameters_and_branches(exported):
    assert list(exported.build(**NO_JAVA)) == ["/scaled"]
    assert f"{RAW}@1" in exported.cupola("show", "/scaled").stdout
    exported.write("../shared library/units.py", "FACTOR = 200")
    jobs = exported.build("--branch", "trial", "--param", "plus=1", **NO_JAVA)
    assert jobs["/scaled"]["reason"] == "units.py changed; the parameter plus changed"
    assert (scaled(exported), scaled(exported, "trial")) == ([10, 10], [201, 201])


def test_a_module_that_does_not_load_can_be_excluded(exported):
    exported.write(f"{SOURCE}/python/legacy/old.py", "import gone")
    assert 'exclude = ["python.legacy.old"]' in exported.cupola("check", status=1).stderr
    exported.write("cupola.toml", 'libraries = ["../shared library"]\nexclude = ["python.legacy"]')
    assert "1 transform(s)" in exported.cupola("check").stdout


def test_what_needs_the_platform_loads_fails_alone_and_can_be_stood_in_for(exported):
    exported.write(
        f"{SOURCE}/python/fetch.py",
        """
        from foundry.transforms import Dataset
        from transforms.api import Output, transform
        from transforms.external.systems import ResolvedSource, Source, external_systems
        from transforms.mediasets import MediaSetInput

        @external_systems(source=Source("ri.magritte..source.1"))
        @transform(out=Output("/fetched"))
        def fetch(source: ResolvedSource, out): ...

        @transform(images=MediaSetInput("/images"), out=Output("/sizes"))
        def sizes(images, out): ...
        """,
    )
    jobs = exported.build(status=1, **NO_JAVA)
    assert jobs["/scaled"]["status"] == "built"
    assert "external_systems is not available here" in jobs["/fetched"]["error"]
    assert "MediaSetInput is not available here" in jobs["/sizes"]["error"]
    for alias in ("/fetched", "/sizes"):
        exported.cupola("import", exported.root / "raw.csv", alias, "--raw")
    assert list(exported.build(**NO_JAVA)) == ["/scaled"]
    assert "transforms need Foundry: /fetched, /sizes" in exported.cupola("check").stdout


def test_a_job_ends_at_its_allowed_duration(repo):
    repo.write(
        "jobs.py",
        """
        import datetime, time
        from transforms.api import Output, configure, transform

        @configure(allowed_run_duration=datetime.timedelta(seconds=1))
        @transform.using(out=Output("/slow"))
        def slow(out):
            time.sleep(600)

        @transform.using(out=Output("/quick"))
        def quick(out): ...
        """,
    )
    jobs = repo.build(status=1, **NO_JAVA)
    assert "allowed_run_duration of 0:00:01" in jobs["/slow"]["error"]
    assert jobs["/quick"]["status"] == "built"
