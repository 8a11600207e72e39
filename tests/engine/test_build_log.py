"""What a job and its programs write is logged without secrets or escape codes."""

LOADS_A_SECRET = """
    import os, subprocess, sys
    from transforms.api import Output, transform

    @transform.using(out=Output("/out"))
    def connect(out):
        os.environ["DB_PASSWORD"] = open("vault").read()
        print("printed", os.environ["DB_PASSWORD"])
        print("warned", os.environ["DB_PASSWORD"], file=sys.stderr)
        subprocess.run(r'printf "\\033[31m run %s\\n" "$DB_PASSWORD"', shell=True)
        raise ValueError("refused " + os.environ["DB_PASSWORD"])
"""


def test_a_secret_that_a_job_loads_is_stored_and_shown_nowhere(repo):
    repo.write("jobs.py", LOADS_A_SECRET)
    repo.write("vault", "made-up-7Qx91")
    done = repo.cupola("build", status=1)
    files = [file for file in (repo.root / ".cupola").rglob("*") if file.is_file()]
    for text in [done.stdout, done.stderr, *(file.read_text("latin-1") for file in files)]:
        assert "made-up-7Qx91" not in text
        assert "\x1b[31m" not in text
    [log] = (repo.root / ".cupola/logs").iterdir()
    for word in ("printed", "warned", "run", "refused"):
        assert f"{word} (hidden)" in log.read_text()
