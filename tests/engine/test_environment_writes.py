import ast

import pytest

from cupola.core.statements import Statement
from cupola.engine.dependencies.environment_writes import may_set_environment


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("os.environ['A'] = '1'", True),
        ("del environ['A']", True),
        ("os.environ.setdefault('A', '1')", True),
        ("variables = os.environ", True),
        ("patch.dict(os.environ, A='1')", True),
        ("dotenv.load_dotenv()", True),
        ("found['A'] = os.environ['A'].strip()", False),
        ("'A' in os.environ, os.environ.get('A'), dict(os.environ)", False),
    ],
)
def test_setting_a_variable_is_told_from_reading_one(code, expected):
    [function] = ast.parse(f"def job(): {code}").body
    assert may_set_environment(Statement(function)) is expected
