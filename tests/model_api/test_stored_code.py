"""A model stores the code that it can reach, no secret, and answers as it did when published."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from hashlib import sha256
from importlib import import_module, invalidate_caches
from types import SimpleNamespace

import pytest

from cupola import CupolaError
from cupola.core import redaction
from palantir_models import ModelAdapter
from palantir_models._storage import copy_model

SECRET = "made-up-9x7Qk"
ADAPTER = """
import palantir_models as pm
{imports}
class Adapter(pm.ModelAdapter):
    @pm.auto_serialize
    def __init__(self, state=None): self.state = state
    def predict(self, x): return {answer}
"""


class Project:
    """The package `shop`, whose settings.py always holds a password."""

    def __init__(self, root):
        self.root = root

    def write(self, imports, answer, **modules):
        self.remove()
        modules["settings"] = f'DB_PASSWORD = "{SECRET}"\n' + modules.get("settings", "")
        modules["adapter"] = ADAPTER.format(imports=imports, answer=answer)
        (self.root / "shop").mkdir()
        for name, text in ({"__init__": ""} | modules).items():
            (self.root / "shop" / f"{name}.py").write_text(textwrap.dedent(text))
        invalidate_caches()
        return import_module("shop.adapter").Adapter

    def remove(self):
        shutil.rmtree(self.root / "shop", ignore_errors=True)
        for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
            del sys.modules[name]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(redaction, "_known_secrets", {})
    yield (project := Project(tmp_path))
    project.remove()


def text_of(folder):
    return "".join(file.read_text("latin-1") for file in folder.rglob("*") if file.is_file())


REGISTRY = "RULES = {}\ndef rule(f): RULES[f.__name__] = f; return f\n"
CASES = {
    "one name": ("from shop.settings import CUT", "CUT", {"settings": "CUT = 7\nSTRAY = 1"}),
    "an attribute": ("import shop.settings", "shop.settings.CUT", {"settings": "CUT = 7"}),
    "a star": ("from .settings import *", "CUT", {"settings": "A = 3\nCUT = A + 4\nSTRAY = 1"}),
    "a re-export": (
        "from shop import rates as r",
        "r.cut()",
        {"rates": "def cut():\n from .settings import CUT\n return CUT", "settings": "CUT = 7"},
    ),
    "later changes": (
        "from shop import settings\nsettings.CUT = 2",
        "settings.CUT + sum(settings.ALL)",
        {"settings": "CUT = 0\nALL = [1]\nSAME = ALL\n_ = SAME.append(1)\nALL += [3]"},
    ),
    "a function that sets a global": (
        "from shop.settings import CUT",
        "CUT",
        {"settings": "CUT = 0\ndef start():\n global CUT\n CUT = 7\nSTARTED = start()"},
    ),
    "a rule that registers itself": (
        "from shop.registry import RULES\nimport shop.plugins",
        "RULES['seven']()",
        {
            "registry": REGISTRY,
            "plugins": "from . import more",
            "more": "from .registry import rule\n@rule\ndef seven(): return 7",
        },
    ),
    "subclasses": (
        "class Base: ...\nclass Seven(Base): n = 7",
        "Base.__subclasses__()[0].n",
        {},
    ),
    "a name in a string": ("import pandas\nCUT = 6", "pandas.eval('CUT + x')", {}),
    "a computed name": (
        "from shop import rates",
        "getattr(rates, 'C' + 'UT')",
        {"rates": "from shop.settings import CUT", "settings": "CUT = 7"},
    ),
    "a transform beside the adapter": (
        "from transforms.api import Output, transform\nfrom shop.settings import DB_PASSWORD\n"
        "@transform(out=Output('/STRAY'))\ndef fit(out): print(Adapter(), DB_PASSWORD)",
        "[DB_PASSWORD for DB_PASSWORD in [7]][0]",
        {},
    ),
    "a connection beside the setting": (
        "from shop.settings import CUT",
        "CUT",
        {
            "settings": f"import sqlalchemy\nCUT = 7  # {SECRET}\n"
            f"URL = sqlalchemy.make_url('postgresql://me:{SECRET}@db')"
        },
    ),
    "rules found among the variables": (
        "def rule_a(): return 3\ndef rule_b(): return 4\n"
        "RULES = [f for n, f in list(vars().items()) if n.startswith('rule_')]",
        "sum(rule() for rule in RULES)",
        {},
    ),
    "variables found in a way that only a trial shows": (
        "from shop.rates import ALL",
        "sum(ALL)",
        {
            "rates": "import inspect\nRATE_A, RATE_B = 3, 4\n"
            "def variables(): return inspect.currentframe().f_back.f_globals\n"
            "ALL = [v for n, v in list(variables().items()) if n.startswith('RATE')]\n"
            f"API_KEY = '{SECRET}'"
        },
    ),
    "an attribute in a query": (
        "import pandas\nfrom shop import settings",
        "pandas.DataFrame({'a': [x]}).eval('a + @settings.CUT')[0]",
        {"settings": "CUT = 6\nSTRAY = 1"},
    ),
    "a star in a string": (
        "import pandas\nfrom shop.settings import *",
        "pandas.eval('CUT + x')",
        {"settings": "CUT = 6\nSTRAY = 1"},
    ),
    "a walrus": ("ALL = [(last := i) for i in range(8)]", "last", {}),
    "a module imported by name": (
        "from importlib import import_module",
        "import_module('shop.a').N + import_module('.b', __package__).N",
        {"a": "N = 3", "b": "N = 4"},
    ),
    "plug-ins found by listing a package": (
        "from shop.registry import RULES",
        "RULES['seven']()",
        {
            "__init__": "import importlib, pkgutil\nfor m in pkgutil.iter_modules(__path__):\n"
            " if m.name.endswith('rules'): importlib.import_module(f'{__name__}.{m.name}')",
            "registry": REGISTRY,
            "my_rules": "from .registry import rule\n@rule\ndef seven(): return 7",
        },
    ),
    "a cache and the clock": (
        "import time\nCACHE, STARTED = {}, time.time()",
        "STARTED and CACHE.setdefault(x, 7)",
        {},
    ),
    "the module's name as data": (
        "import sys\nLENGTHS = {'shop.adapter': 3, 'shop': 4}",
        "sys.modules.get(__name__) and LENGTHS[__name__] + LENGTHS[__package__]"
        " if type(self).__module__ == getattr(Adapter, '__module__') == __name__ else 0",
        {},
    ),
    "caches that predicting fills": (
        """
import functools
TABLE = None
def table():
    global TABLE
    TABLE = TABLE or {1: 2}
    return TABLE
def remembered(f):
    seen = {}
    return functools.wraps(f)(lambda x: seen.setdefault(x, f(x)))
@remembered
def double(x): return 2 * x
def one(x, known={}): return known.setdefault(x, 1)
class Store:
    shared = {}
    def __init__(self): self.items = {}
    def get(self, x):
        self.items[x] = self.shared[x] = 1
        return 2
STORE = Store()
def unrelated():
    with open(__name__) as one:
        known = {}
        known[one] = one.pop()
""",
        "table()[x] + double(x) + one(x) + STORE.get(x)",
        {},
    ),
    "objects of libraries, made on import and used since": (
        """
import logging, numpy, pandas, threading, xgboost
from sklearn.tree import DecisionTreeRegressor
LOG, LOCK, NOISE = logging.getLogger(__name__), threading.Lock(), numpy.random.default_rng()
RATES = pandas.DataFrame({'kind': ['a', 'b'], 'n': [1, 2]}).set_index('kind')
TREE = DecisionTreeRegressor(random_state=0).fit([[0], [1]], [0, 2])
BOOSTED = xgboost.XGBRegressor(n_estimators=1, n_jobs=1).fit([[0], [1]], [3, 3])
""",
        "LOG and LOCK and NOISE.random() < 2 and "
        "RATES.loc['b', 'n'] + TREE.predict([[x]])[0] + BOOSTED.predict([[x]])[0]",
        {},
    ),
    "an unused login": (
        "from shop.settings import CUT",
        "CUT",
        {"settings": "CUT = 7\nclass Db:\n def __init__(*a): ...\nclient = Db('me', 'STRAY')"},
    ),
    "labels that only sound secret": (
        "LABELS = {'forgot_password': 'Account access', 'pass': 'Meets standard'}\n"
        "COLUMNS = dict(password_resets='resets_30d', season_pass='tier-3', password='Security')\n"
        "NUMBER_TOKEN, MODEL_KEY, PLAN = '#NUMBER#', 'xgb2024q3', 'day pass=silver'",
        "LABELS and COLUMNS and NUMBER_TOKEN and MODEL_KEY and PLAN and 7",
        {},
    ),
    "names that only sound secret": (
        "import os\nNULL_TOKEN, ACCOUNT_KEY = 'missing', 'account_id'\n"
        "URL = 'postgresql://{user}:{password}@db'\n"
        "NAMES = dict(api_key='SHOP_API_KEY', step_key='BaseGASampler', cut_key='GASampler:cut')",
        "len(NULL_TOKEN) if ACCOUNT_KEY and URL and NAMES else os.environ['DB_PASSWORD']",
        {},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_model_answers_the_same_with_only_what_it_reaches(project, tmp_path, case):
    imports, answer, modules = CASES[case]
    kind = project.write(imports, answer, **modules)
    assert kind().predict(1) == 7
    kind().save_to(tmp_path / "model")
    assert isinstance(ModelAdapter.load_from(tmp_path / "model"), kind)
    assert SECRET not in text_of(tmp_path / "model")
    assert "STRAY" not in text_of(tmp_path / "model")
    project.remove()
    assert ModelAdapter.load_from(tmp_path / "model").predict(1) == 7


@pytest.mark.parametrize(
    ("imports", "answer", "place"),
    [
        ("from shop.settings import DB_PASSWORD", "DB_PASSWORD", "settings.py:1"),
        ("from shop import settings", "vars(settings)[x]", "settings.py:1"),
        (f"DB = {{}}\nDB['password'] = '{SECRET}'", "DB", "adapter.py:4"),
        (f"import os\nKEY = os.getenv('API_KEY', '{SECRET}')", "KEY", "adapter.py:4"),
        ("API_KEYS = ['x7Gh2kLp9Qw']", "API_KEYS", "adapter.py:3"),
        ("PGPASSWORD = 'swordfish'", "PGPASSWORD", "adapter.py:3"),
    ],
)
def test_a_secret_that_the_code_needs_is_refused(project, tmp_path, imports, answer, place):
    with pytest.raises(CupolaError, match=f"shop/{place}.*os.environ"):
        project.write(imports, answer)().save_to(tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_secret_in_the_state_is_refused(project, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "another-1")
    kind = project.write("from shop.settings import DB_PASSWORD", "x")
    for secret in (SECRET, "another-1"):
        with pytest.raises(CupolaError, match="would hold a password"):
            kind({"login": secret}).save_to(tmp_path / "model")


@pytest.mark.parametrize(
    "state",
    [
        "postgresql://me:swordfish@db/shop",
        [{"user": "me", "password": "hunter22"}],
        SimpleNamespace(auth=("me", "x7Gh2kLp9Qw")),
    ],
)
def test_a_secret_that_only_the_state_holds_is_refused(project, tmp_path, state):
    kind = project.write("", "x")
    with pytest.raises(CupolaError, match="would hold a password"):
        kind(state).save_to(tmp_path / "model")
    kind({"forgot_password": "Account access", "password": 0.3}).save_to(tmp_path / "model")


def test_a_plug_in_that_another_module_imports_is_stored(project, tmp_path):
    more = "from .registry import rule\n@rule\ndef seven(): return 7"
    modules = {"registry": REGISTRY, "more": more}
    kind = project.write("from .registry import RULES", "RULES['seven']()", **modules)
    import_module("shop.more")
    kind().save_to(tmp_path / "model")
    project.write("from .registry import RULES", "RULES['seven']()", **modules)
    assert ModelAdapter.load_from(tmp_path / "model").predict(1) == 7
    project.remove()
    ModelAdapter.load_from(tmp_path / "model").save_to(tmp_path / "again")
    assert ModelAdapter.load_from(tmp_path / "again").predict(1) == 7


def test_a_module_in_the_state_is_stored_and_leaves_todays_alone(project, tmp_path):
    kind = project.write("", "self.state.CUT", rates="CUT = 7")
    kind(import_module("shop.rates")).save_to(tmp_path / "model")
    project.write("", "0", rates="CUT = 80")
    assert ModelAdapter.load_from(tmp_path / "model").predict(1) == 7
    assert import_module("shop.rates").CUT == 80


def test_what_cannot_be_stored_is_refused(project, tmp_path):
    lazy = "def make():\n def step():\n  from shop.settings import CUT\n return step"
    kind = project.write("", "x", steps=lazy)
    with pytest.raises(CupolaError, match="Move the import"):
        kind(import_module("shop.steps").make()).save_to(tmp_path / "model")
    kind = project.write("import os\nTUNED = os.path.exists(__file__ + '.json')", "TUNED")
    with pytest.raises(CupolaError, match=r"__file__ at shop/adapter\.py:4"):
        kind().save_to(tmp_path / "model")
    rates = f"import sys\nAPI_KEY = '{SECRET}'\n"
    rates += "N = len(sys._getframe().f_globals.get('API_KEY', ''))"
    kind = project.write("from shop.rates import N", "N", rates=rates)
    with pytest.raises(CupolaError, match=r"\.N would have another value"):
        kind().save_to(tmp_path / "model")


SETS_CUT = "def train():\n global CUT\n CUT = 7\n"
SET_BY_THE_JOB = {
    "a global": ("CUT = 0\n" + SETS_CUT, "CUT"),
    "a global that only a function binds": (SETS_CUT, "CUT"),
    "an item": ("CUTS = {}\ndef train(): CUTS['x'] = 7", "CUTS['x']"),
    "another module's": ("from shop import rates\ndef train(): rates.CUT = 7", "rates.CUT"),
    "a new one of another module": ("from shop import rates\ndef train(): rates.N = 7", "rates.N"),
    "a class's": ("class C: cut = None\ndef train(): C.cut = range(7)", "len(C.cut)"),
    "a closure": (
        "def make(n): return lambda: n\nF = make(0)\ndef train():\n global F\n F = make(7)",
        "F()",
    ),
    "set by a method": (
        "CUT = 0\nclass M:\n def fit(self):\n  global CUT\n  CUT = 7\n"
        " def predict(self): return CUT\ndef train(): M().fit()",
        "M().predict()",
    ),
    "an estimator": (
        "from sklearn.dummy import DummyRegressor\nMODEL = DummyRegressor()\n"
        "def train(): MODEL.fit([[0]], [7])",
        "MODEL.predict([[x]])[0]",
    ),
    "a default that was replaced": (
        f"CUT = None\n{SETS_CUT}def cut():\n global CUT\n CUT = CUT or 1\n return CUT",
        "cut()",
    ),
    "drawn at random": (
        "import numpy\nW = numpy.random.default_rng().random()\ndef train(): ...",
        "W and 7",
    ),
}


@pytest.mark.parametrize("case", SET_BY_THE_JOB)
def test_a_global_that_the_job_set_is_refused(project, tmp_path, case):
    kind = project.write(*SET_BY_THE_JOB[case], rates="CUT = 0")
    import_module("shop.adapter").train()
    assert kind().predict(1) == 7
    with pytest.raises(CupolaError, match=r"uses shop\..*to the adapter's constructor"):
        kind().save_to(tmp_path / "model")


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere the archive goes at a normal exit")
def test_a_killed_process_leaves_no_archive_and_its_children_import_the_code(project, tmp_path):
    project.write("", "7")().save_to(tmp_path / "model")
    project.remove()
    (scratch := tmp_path / "scratch").mkdir()
    code = """
        import multiprocessing, os, palantir_models as pm
        model = pm.ModelAdapter.load_from("model")
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(model.predict, [1]), flush=True)
        os.kill(os.getpid(), 9)
    """
    ended = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(scratch)},
        capture_output=True,
        timeout=60,
    )
    assert (ended.returncode, ended.stdout) == (-signal.SIGKILL, b"7\n")
    assert list(scratch.iterdir()) == []


def test_a_model_whose_code_has_changed_is_saved_again(project, tmp_path):
    def version(number):
        steps = f"def step(x): return x + {number}\ndef other(x): return 0"
        return project.write("", f"self.state(x) * {number}", steps=steps)

    version(2)(import_module("shop.steps").step).save_to(tmp_path / "0")
    newer = version(10)
    for number in (1, 2):
        ModelAdapter.load_from(tmp_path / str(number - 1)).save_to(tmp_path / str(number))
    old = ModelAdapter.load_from(tmp_path / "2")
    assert old.predict(1) == 6
    newer(old.predict).save_to(tmp_path / "both")
    project.remove()
    assert ModelAdapter.load_from(tmp_path / "both").predict(1) == 60


def test_a_model_that_was_stored_with_whole_files_is_sent_without_its_secret(project, tmp_path):
    kind = project.write("from shop.settings import CUT", "CUT", settings="CUT = 7")
    kind().save_to(old := tmp_path / "old")
    manifest = json.loads((old / "model.json").read_text())
    del manifest["originals"]
    for file in (tmp_path / "shop").glob("*.py"):
        shutil.copy(file, old / "code/shop")
        manifest["files"][f"code/shop/{file.name}"] = sha256(file.read_bytes()).hexdigest()
    (old / "model.json").write_text(json.dumps(manifest))
    (old / "run.json").write_text(SECRET)

    copy_model(old, tmp_path / "sent")
    assert SECRET not in text_of(tmp_path / "sent")
    assert [type(ModelAdapter.load_from(tmp_path / name)) for name in ("old", "sent")] == [kind] * 2
    project.remove()
    assert [ModelAdapter.load_from(tmp_path / name).predict(1) for name in ("old", "sent")] == [
        7,
        7,
    ]
