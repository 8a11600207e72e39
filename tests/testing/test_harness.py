import pandas as pd
import pytest

from cupola import CupolaError
from transforms.api import Output, transform


def writing(alias):
    return transform.using(out=Output(alias))(lambda out: out.write_table(pd.DataFrame({"a": [1]})))


def test_a_target_may_be_one_text_and_is_never_ignored(workspace):
    [job] = workspace.build([writing("/first"), writing("/second")], "/second")
    assert job.outputs == ["/second"]
    with pytest.raises(CupolaError, match="No transform builds '/typo'"):
        workspace.build(writing("/first"), "/typo")


def test_the_teams_bucket_and_catalog_are_not_used(request, monkeypatch, tmp_path):
    monkeypatch.setenv("CUPOLA_STORAGE", str(tmp_path / "team"))
    monkeypatch.setenv("CUPOLA_CATALOG_URL", "not a URL")
    workspace = request.getfixturevalue("workspace").on("branch")
    workspace.build(writing("/rows"))
    assert workspace.dataset("/rows").files[0].startswith(str(workspace.path))
