"""What is read from the source of a module that does not import, and from a conda recipe."""

from textwrap import dedent

import pytest

from cupola import CupolaError
from cupola.core.user_modules import SourceModule
from cupola.engine.discovery.conda_recipe import uninstalled_packages
from cupola.engine.discovery.load_failures import LoadFailure
from cupola.engine.discovery.unloaded import transforms_in_source

SOURCE = """
    from transforms import api
    from unimported_paths import ROOT
    FOLDER = ROOT + "/clean"

    @api.transform(
        out=api.Output(
            f"{FOLDER}/a, (b)", checks=[]),
        # old=Output("/commented"),
        model=ModelOutput(path='/model'), raw=Input("/raw"), unknown=Output(f"/{compute()}"),
    )
    def first(out, model, raw, unknown):
        pass

    second = make(Output("/made"), Input("/unread"))
"""

RECIPE = """
{% set pinned = "2.1" %}
package:
  name: "{{ PACKAGE_NAME }}"
  version: {{ environ.get("PACKAGE_VERSION") }}
requirements:
  build:
    - only-to-build
  run:
    - python 3.9.*
    - transforms {{ PYTHON_TRANSFORMS_VERSION }}
    - transforms-expectations
    - {{ pin_compatible("numpy") }}
    - pandas >=1.1
    - PyYAML
    - py-xgboost
    - pytorch-cpu {{ pinned }}
    - conda-forge::absent_a >=1.2, <2
    - absent-b=1.4=py_0
    - absent-c 1.0|2.0
    - only-on-windows  # [win]
  pip:
    - absent-d[extra]==3.0
"""

SAVED = [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")]


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(
    "typo",
    [("", ""), ("pass", "pass ("), ("unknown):", "unknown)"), ("[]),", "[),"), ('"))', '")')],
)
def test_outputs_are_read_even_past_a_syntax_error(tmp_path, monkeypatch, saved, typo):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "unimported_paths.py").write_text('ROOT = "/shop"')
    (tmp_path / "broken.py").write_bytes(saved(dedent(SOURCE).replace(*typo)))
    source, failure = SourceModule("broken", tmp_path / "broken.py"), LoadFailure("", "", "", "")
    assert {
        each.name: [(p.alias, p.kind) for p in (*each.outputs.values(), *each.inputs.values())]
        for each in transforms_in_source(source, failure, {})
    } == {
        "broken:first": [
            ("/shop/clean/a, (b)", "dataset"),
            ("/model", "model"),
            ("/raw", "dataset"),
        ],
        "broken": [("/made", "dataset")],
    }


@pytest.mark.parametrize("saved", SAVED)
def test_a_recipe_gives_what_pip_must_install(tmp_path, saved):
    recipe = tmp_path / "transforms-python/conda_recipe/meta.yaml"
    recipe.parent.mkdir(parents=True)
    recipe.write_bytes(saved(RECIPE))
    assert uninstalled_packages(tmp_path) == [
        "torch==2.1.*",
        "absent-a>=1.2,<2",
        "absent-b==1.4.*",
        "absent-c",
        "absent-d[extra]==3.0",
    ]
    for unreadable in ("{% if", "requirements: [", "", "requirements: {run: 3}"):
        recipe.write_text(unreadable)
        with pytest.raises(CupolaError, match="cannot be read as a conda recipe"):
            uninstalled_packages(tmp_path)
