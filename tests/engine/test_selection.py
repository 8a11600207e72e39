import pandas as pd
import pytest

from cupola import CupolaError
from transforms.api import Input, Output, transform


def step(name, *inputs, outputs=None):
    def copy(**arguments):
        for output in written:
            arguments[output].write_table(pd.DataFrame({"x": [1]}))

    copy.__name__ = name
    written = {f"out{i}": Output(alias) for i, alias in enumerate(outputs or [f"/{name}"])}
    return transform.using(**{f"in{i}": Input(a) for i, a in enumerate(inputs)}, **written)(copy)


STEPS = [
    step("clean", "/raw"),
    step("split", "/clean", outputs=["/parts/train", "/parts/test"]),
    step("fit", "/parts/train"),
    step("judge", "/parts/test"),
    step("odd", outputs=["/c++ [1]+"]),
    step("demo", outputs=["/[Demo] Shop/rows"]),
    step("plain", outputs=["/D Shop/rows"]),
]


@pytest.mark.parametrize(
    ("target", "forced"),
    [
        ("/fit", {"fit"}),
        ("+/fit", {"clean", "split", "fit"}),
        ("split+", {"split", "fit", "judge"}),
        ("/parts/train+", {"split", "fit"}),
        ("+/parts/test+", {"clean", "split", "judge"}),
        ("/raw+", {"clean", "split", "fit", "judge"}),
        ("/parts/*", {"split"}),
        ("*:[fj]*", {"fit", "judge"}),
        ("/c++ [1]+", {"odd"}),
        ("/[Demo] Shop/*", {"demo"}),
        ("/[CD] Shop/*", {"plain"}),
    ],
)
def test_a_target_selects(workspace, target, forced):
    workspace.put("/raw", pd.DataFrame({"x": [1]}))
    workspace.build(STEPS)
    results = workspace.build(STEPS, [target], force=True)
    assert {r.transform.partition(":")[2] for r in results if r.status == "built"} == forced


@pytest.mark.parametrize(
    ("target", "advice"),
    [
        ("/cleen+", "Did you mean '/clean'"),
        ("/raw", r"use '/raw\+'"),
        ("/z*", "lists the outputs"),
        ("test_selection.py", "no file test_selection.py.*engine/test_selection.py"),
        (pd.__file__, "has no transform"),
    ],
)
def test_a_target_that_names_nothing_is_refused(workspace, target, advice):
    with pytest.raises(CupolaError, match=advice):
        workspace.build(STEPS, [target])
