"""Each feature through each interface, at three sizes, on a table that nothing was tuned to.

Arguments are counts of rows. Commands are whole processes; calls and the harness are warm.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from io import StringIO
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import cupola
from common import best_seconds, local_session, print_heading, print_row
from cupola.core.conf import usable_cores
from cupola.testing.harness import Harness

JOBS = """
from cupola import score, split, train
from palantir_models.transforms import ModelInput, ModelOutput
from transforms import expectations as E
from transforms.api import Check, Input, Output, transform

CHECKS = [Check(E.primary_key("claim"), "key"), Check(E.col("amount").gt(0), "amount")]

@transform(rows=Input("/claims", checks=CHECKS), known=Output("/train"), unseen=Output("/test"))
def hold_out(rows, known, unseen):
    first, second = split(rows, 0.8, key="claim")
    known.write_dataframe(first)
    unseen.write_dataframe(second)

@transform(rows=Input("/train"), model=ModelOutput("/model"))
def fit(rows, model):
    model.publish(train(rows, "outcome", exclude="claim", rounds=30))

@transform(rows=Input("/claims"), model=ModelInput("/model"), out=Output("/scored"))
def predict(rows, model, out):
    score(rows, model, into=out)
"""


def claims(rows: int) -> pd.DataFrame:
    """Text ids, 300 skewed categories, dates, booleans, gaps and three classes."""
    random = np.random.default_rng(rows)
    amount, garage = random.lognormal(6, 1, rows).round(2) + 1, random.zipf(1.3, rows) % 300
    risk = np.log(amount) + garage % 3 + random.logistic(size=rows)
    return pd.DataFrame(
        {
            "claim": np.char.add("K", np.arange(rows).astype(str)),
            "garage": np.char.add("garage ", garage.astype(str)),
            "filed": np.datetime64("2022-01-01") + random.integers(0, 900, rows),
            "amount": amount,
            "age": np.where(random.random(rows) < 0.2, np.nan, random.integers(18, 90, rows)),
            "witnessed": random.random(rows) < 0.3,
            **{f"score {n}": random.normal(size=rows).round(4) for n in range(6)},
            "outcome": np.array(["paid", "review", "refused"])[np.digitize(risk, [7, 9])],
        }
    )


def features(
    rows: pd.DataFrame, folder: Path, spark: Any
) -> Iterator[tuple[str, Callable[[], Any]]]:
    (folder / f"{(module := f'jobs{len(rows)}')}.py").write_text(JOBS)
    rows.to_csv(folder / "claims.csv", sep=";", decimal=",", date_format="%d.%m.%Y", index=False)

    def command(line: str, label: str = "") -> tuple[str, Callable[[], Any]]:
        run = [sys.executable, "-m", "cupola", *line.split()]
        return label or f"`cupola {line}`", lambda: subprocess.run(
            run, cwd=folder, check=True, capture_output=True
        )

    yield command("import claims.csv /claims", "`cupola import`, European CSV")
    yield command("build", "`cupola build`: check, split, train, score")
    yield command("score /model /claims /again")
    yield command("score /model claims.csv scored.csv")
    for kind in ("parquet", "csv", "jsonl", "delta"):
        yield command(f"export /claims out.{kind}")
        yield command(f"import out.{kind} /{kind}")
    yield from map(command, ("show /scored", "report", "gc --keep 1"))

    workspace, outputs = cupola.Workspace(folder / ".cupola"), count()
    view, model = workspace.dataset("/claims"), workspace.model("/model")
    rival = cupola.train(rows[:1000], "outcome", exclude="claim", rounds=5)
    frame = view.dataframe(spark).where("amount > 0")
    options: dict[str, Any] = {"label": "outcome", "exclude": "claim"}
    for kind, data in {"pandas": rows, "dataset": view, "Spark frame": frame}.items():
        calls: dict[str, Callable[[Any], Any]] = {
            "split": lambda d: cupola.split(d, 0.8, key="claim"),
            "train": lambda d: cupola.train(d, rounds=30, **options),
            "score": lambda d: cupola.score(d, model, into=folder / f"scored{next(outputs)}"),
            "evaluate": lambda d: cupola.evaluate(d, model, by="garage"),
            "compare": lambda d: cupola.compare(d, model, rival),
            "drift": lambda d: cupola.drift(d, model),
        }
        for name, call in calls.items():
            yield f"`{name}`, {kind}", lambda call=call, data=data: call(data)
    space = {"max_depth": [2, 3], "rounds": [10, 20]}
    yield "`tune`, dataset, 4 points", lambda: cupola.tune(view, space=space, **options)
    yield "`adapter.predict`", lambda: model.predict(rows)

    sys.path.insert(0, str(folder))
    jobs, harness = __import__(module), Harness(folder / "tests", lambda: spark, folder)
    yield "Harness: `put`", lambda: harness.put("/claims", rows)
    yield "Harness: the same build", lambda: harness.build([jobs.hold_out, jobs.fit, jobs.predict])


def timed(size: int, spark: Any) -> dict[str, float]:
    with TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        steps = features(claims(size), Path(folder), spark)
        return {name: best_seconds(work, 1) for name, work in steps}


if __name__ == "__main__":
    sizes = [int(size) for size in sys.argv[1:]] or [2000, 50_000, 500_000]
    session = local_session(usable_cores())
    timed(1500, session)
    columns = [timed(size, session) for size in sizes]
    print_heading(["Seconds", *(f"{size:,} rows" for size in sizes)])
    for feature in columns[0]:
        print_row([feature, *(f"{column[feature]:.1f}" for column in columns)])
