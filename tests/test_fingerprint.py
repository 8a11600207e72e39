"""Which edits count as a change of logic."""

import pytest

from support import run_python

FILES = {
    "src/shop/__init__.py": "",
    "src/shop/late.py": "X = 1",
    "src/shop/deep/leaf.py": "X = 1",
    "src/shop/unused.py": "X = 1",
    "src/shop/sql/sales.sql": "select 1",
    "src/shop/notes.md": "",
    "config/rates.json": "{}",
    "src/shop/factory.py": """
        from transforms.api import Output, transform_df
        from .deep import leaf
        def make(table):
            @transform_df(Output("/out"))
            def compute():
                import shop.late
                open(f"sql/{table}.sql"), open("config/rates.json")
            return compute
    """,
    "src/shop/jobs.py": "from shop.factory import make\njob = make('sales')",
}
CODE = """
    import sys; sys.path.insert(0, "src")
    from pathlib import Path
    from cupola.engine.fingerprint import Fingerprinter, changed_parts
    from shop.jobs import job
    before = Fingerprinter(Path.cwd()).of(job, {}, {})
    with open(sys.argv[1], "a") as file:
        file.write("\\nY = 2")
    print(*changed_parts(before, Fingerprinter(Path.cwd()).of(job, {}, {})))
"""


@pytest.mark.parametrize("edited", FILES)
def test_a_transform_depends_on_the_files_it_reaches(repo, edited):
    for name, text in FILES.items():
        repo.write(name, text)
    expected = edited.removeprefix("src/") if edited.endswith(".py") else edited
    is_unrelated = edited.endswith(("unused.py", "notes.md"))
    assert run_python(CODE, repo.root, edited) == ("" if is_unrelated else expected)
