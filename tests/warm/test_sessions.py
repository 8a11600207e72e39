"""The life of sessions, with jobs that need no JVM."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time

import pytest

from cupola import Project
from cupola.warm.folders import sessions_folder
from cupola.warm.server import LoadedFiles
from warm_sessions import is_alive, wait_until

JOB = """
    import os, sys, time
    import pandas as pd, psutil
    from transforms.api import Output, transform
    {imports}
    print("planned under", *(each.pid for each in psutil.Process().parents()), "")

    @transform.using(out=Output("/out"))
    def compute(out):
        {work}
        out.write_pandas(pd.DataFrame({{"value": [str({value})], "worker": [os.getppid()]}}))
"""


def write(repo, value=1, imports="", work=""):
    repo.write("jobs.py", JOB.format(value=value, imports=imports, work=work))


def built(repo, **environment):
    """Build, and return the job's value and the pid of its worker."""
    repo.cupola("build", "--force", **environment)
    return tuple(repo.workspace.dataset("/out").pandas().iloc[0])


def test_a_second_build_is_forked_from_the_sessions_and_sees_an_edit(repo, sessions):
    write(repo, "(helper.NUMBER, os.environ.get('OLDPWD'))", "import helper")
    repo.write("helper.py", "NUMBER = 1")
    assert built(repo, OLDPWD="/a") == ("(1, '/a')", *sessions("lightweight"))
    [worker], [command] = sessions("lightweight"), sessions("command")
    repo.write("helper.py", "NUMBER = 2")
    assert built(repo, OLDPWD="/b") == ("(2, '/b')", worker)

    repo.write("broken.py", "import transforms.api, no_such_library")
    failed = repo.cupola("check", status=1)
    assert re.search(f"planned under.* {command} ", failed.stderr)
    assert "no_such_library" in failed.stderr + failed.stdout

    listed = json.loads(repo_less("session", "status", "--json"))["sessions"]
    assert {each["pid"]: each["repository"] for each in listed} == {
        worker: str(repo.root),
        command: None,
    }
    assert "Stopped 2" in repo_less("session", "stop")
    wait_until(lambda: not is_alive(worker) and not is_alive(command))
    assert not list(sessions_folder().iterdir())


def repo_less(*arguments):
    return subprocess.check_output([sys.executable, "-m", "cupola", *arguments], text=True)


@pytest.mark.slow
def test_a_killed_stopped_or_outdated_session_is_replaced(repo, sessions, tmp_path, monkeypatch):
    (library := tmp_path / "site-packages").mkdir()
    (library / "sitecustomize.py").write_text("VERSION = 1")
    monkeypatch.setenv("PYTHONPATH", str(library))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    write(repo, "sitecustomize.VERSION", "import sitecustomize")
    _, first = built(repo)

    (library / "sitecustomize.py").write_text("VERSION = 2")
    value, second = built(repo)
    assert value == "2"

    (library / "newly_installed.py").touch()
    _, third = built(repo)

    for pid in (third, *sessions("command")):
        os.kill(pid, signal.SIGKILL)
    _, fourth = built(repo)

    os.kill(fourth, signal.SIGSTOP)
    _, fifth = built(repo)
    assert sessions("lightweight") == [fifth]
    assert not any(map(is_alive, (first, second, third, fourth)))


@pytest.mark.slow
def test_sessions_are_few_and_end_when_idle(repo, sessions):
    write(repo, "os.environ['SETTING']")
    workers = [built(repo, SETTING=str(number)) for number in range(4)]
    assert [value for value, _ in workers] == ["0", "1", "2", "3"]
    assert sessions("lightweight") == [worker for _, worker in workers[:0:-1]]
    assert len(sessions("command")) == 3
    _, brief = built(repo, SETTING="", CUPOLA_WARM_MINUTES="0")
    wait_until(lambda: not is_alive(brief))
    assert len(list(sessions_folder().glob("lightweight-*"))) == 2
    shutil.rmtree(repo.root)
    wait_until(lambda: not sessions("lightweight"))


@pytest.mark.slow
def test_switching_to_warm_and_back_leaves_jobs_fresh(repo, sessions):
    # A library of Python's that a session has imported must not hide the user's module.
    repo.write("profile.py", "NUMBER = 7")
    repo.write("data.txt", "text")
    value = "(profile.NUMBER, len(dict(os.environ)) > 0, open('data.txt').read())"
    write(repo, value, "import profile")
    assert built(repo, CUPOLA_WARM="0")[0] == "(7, True, 'text')"
    for _ in range(2):
        assert repo.build()["/out"]["status"] == "fresh"
    assert built(repo)[0] == "(7, True, 'text')"
    assert repo.build(CUPOLA_WARM="0")["/out"]["status"] == "fresh"
    repo.write("data.txt", "other")
    assert repo.build()["/out"]["status"] == "built"


@pytest.mark.slow
def test_a_new_module_hides_a_library_that_an_earlier_job_imported(repo, sessions):
    write(repo, work="import llvmlite")
    built(repo)
    repo.write("llvmlite.py", "NUMBER = 7")
    write(repo, "llvmlite.NUMBER", work="import llvmlite")
    assert built(repo)[0] == "7"


@pytest.mark.slow
def test_project_builds_warm_and_a_crash_is_reported(repo, sessions, capfd):
    write(
        repo, work="import subprocess; left = subprocess.Popen(['sleep', '300'])", value="left.pid"
    )
    for _ in range(2):
        Project(repo.root).build(force=True)
    assert re.search(f"planned under.* {sessions('command')[0]} ", capfd.readouterr().err)
    left, worker = repo.workspace.dataset("/out").pandas().iloc[0]
    assert sessions("lightweight") == [worker]
    wait_until(lambda: not is_alive(int(left)))
    write(repo, work="os._exit(7)")
    assert "status 7 before the job did. See the log" in repo.build(status=1)["/out"]["error"]
    write(repo, work="os.kill(os.getpid(), 11)")
    assert re.search(r"ended by SIGSEGV \(.*\). See the log", repo.build(status=1)["/out"]["error"])
    write(repo, imports="import posix; posix._exit(8)")
    repo.cupola("build", status=8)


@pytest.mark.slow
def test_mlflow_is_kept_loaded_once_a_build_has_registered_a_model(repo, sessions):
    repo.write(
        "jobs.py",
        """
        import sys
        import pandas as pd
        from palantir_models.transforms import ModelOutput
        from transforms.api import transform

        import cupola

        print("has MLflow:", "mlflow" in sys.modules)

        @transform.using(model=ModelOutput("/model"))
        def fit(model):
            model.publish(cupola.train(pd.DataFrame({"x": range(50), "y": range(50)}), "y"))
        """,
    )
    assert "has MLflow: False" in repo.cupola("build").stderr
    repo.cupola("build", "--force")
    wait_until(lambda: "has MLflow: True" in repo.cupola("check").stderr or time.sleep(3))
    assert repo.build()["/model"]["status"] == "fresh"
    assert "models:/model/3" in repo.cupola("build", "--force").stdout


@pytest.mark.slow
@pytest.mark.parametrize("warm", ["0", "1"])
def test_a_job_gets_nothing_from_the_imports_of_an_earlier_one(repo, sessions, warm):
    repo.write(
        "jobs.py",
        """
        import sys
        import pandas as pd, pyarrow as pa
        from transforms.api import Input, Output, transform

        @transform.using(out=Output("/first"))
        def first(out):
            import pyarrow.feather
            from sklearn.experimental import enable_iterative_imputer
            out.write_pandas(pd.DataFrame({"seen": [0]}))

        @transform.using(out=Output("/second"), rows=Input("/first"))
        def second(out, rows):
            impute = sys.modules["sklearn.impute"]
            seen = [hasattr(pa, "feather"), "IterativeImputer" in vars(impute)]
            out.write_pandas(pd.DataFrame({"seen": seen}))
        """,
    )
    repo.write(
        "setting.py",
        """
        import os
        import pandas as pd
        from transforms.api import Input, Output, transform

        @transform.using(out=Output("/third"), rows=Input("/second"))
        def third(out, rows):
            os.environ["SKLEARN_WORKING_MEMORY"] = "64"
            import sklearn
            out.write_pandas(pd.DataFrame({"seen": [sklearn.get_config()["working_memory"]]}))
        """,
    )
    repo.build(CUPOLA_WARM=warm)
    assert list(repo.workspace.dataset("/second").pandas()["seen"]) == [False, False]
    assert list(repo.workspace.dataset("/third").pandas()["seen"]) == [64]


def test_a_folder_on_the_path_outdates_a_session_only_by_a_library(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for name, outdates in {"mine.py": False, "psutil": True, "acme-1.dist-info": True}.items():
        loaded = LoadedFiles()
        (tmp_path / name).touch()
        assert loaded.have_changed() is outdates


@pytest.mark.slow
def test_a_relative_python_path_comes_before_what_a_session_loaded(repo, sessions, monkeypatch):
    repo.write(".libraries/sitecustomize.py", "VERSION = 1")
    monkeypatch.chdir(repo.root)
    monkeypatch.setenv("PYTHONPATH", ".libraries")
    write(repo, imports="VERSION = sys.modules['sitecustomize'].VERSION")
    for _ in range(2):
        planned = repo.cupola("check").stderr
    assert re.search(f"planned under.* {sessions('command')[0]} ", planned)


@pytest.mark.slow
def test_a_file_that_a_library_opens_on_import_counts(repo, sessions, tmp_path, monkeypatch):
    (library := tmp_path / "site-packages").mkdir()
    (library / "rates.py").write_text(
        "import os\nos.listdir(), os.path.exists('probed.txt')\nVAT = open('vat.txt').read()"
    )
    monkeypatch.setenv("PYTHONPATH", str(library))
    write(repo, "rates.VAT", "import rates")
    repo.write("vat.txt", "19")
    repo.build()
    repo.write("probed.txt", "")
    assert repo.build()["/out"]["status"] == "fresh"
    repo.write("vat.txt", "21")
    repo.build()
    assert repo.workspace.dataset("/out").pandas()["value"][0] == "21"


@pytest.mark.slow
def test_a_variable_that_is_set_before_an_import_reaches_the_library(repo, sessions):
    setting = "import os; os.environ['OMP_NUM_THREADS'] = '13'\n"
    job = JOB.format(value="CORES", imports="import pyarrow; CORES = pyarrow.cpu_count()", work="")
    repo.write("jobs.py", setting + textwrap.dedent(job))
    assert built(repo)[0] == "13"
    assert repo.build()["/out"]["status"] == "fresh"
    assert [job.status for job in Project(repo.root).build()] == ["fresh"]
