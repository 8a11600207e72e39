import pandas as pd
import pytest
from xgboost.spark import SparkXGBRegressor

from cupola import CupolaError
from cupola_adapters.native.xgboost_model import why_no_gpu
from cupola_profiles import Machine, ProfileRegistry, on_cluster, on_machine
from transforms.api import Input, Output, configure, transform_df

LAPTOP = Machine(cores=4, megabytes=16_000)
PORTS = "KUBERNETES_OPEN_PORTS_ALL"


def locally(*names, repository=None):
    return on_machine(ProfileRegistry(repository).resolve(names), LAPTOP)


def test_the_later_profile_wins():
    settings = locally("SHUFFLE_PARTITIONS_LARGE", "ADAPTIVE_DISABLED", "SHUFFLE_PARTITIONS_SMALL")
    assert settings.session["spark.sql.shuffle.partitions"] == "20"
    assert settings.session["spark.sql.adaptive.enabled"] == "false"


def test_a_near_miss_is_an_error_and_a_foreign_name_is_reported():
    with pytest.raises(CupolaError, match="Did you mean 'NUM_EXECUTORS_2'"):
        locally("NUM_EXECUTOR_2")
    assert "ACME_BIG_BOX is not applied" in locally("ACME_BIG_BOX").notes[0]


def test_sizes_are_capped_so_that_jobs_share_a_jvm():
    large = locally("DRIVER_MEMORY_EXTRA_LARGE", "NUM_EXECUTORS_64")
    assert large.jvm["spark.driver.memory"] == "9600m"
    assert large.jvm["spark.master"] == "local[4]"
    assert [note.split()[0] for note in large.notes] == [
        "DRIVER_MEMORY_EXTRA_LARGE",
        "NUM_EXECUTORS_64",
    ]
    assert locally(PORTS, "DYNAMIC_ALLOCATION_DISABLED", "NUM_EXECUTORS_2").jvm == locally().jvm


def test_a_fit_gets_its_slots_on_a_small_machine():
    assert locally(PORTS, "NUM_EXECUTORS_8").jvm["spark.master"] == "local[8]"
    assert locally(PORTS, "NUM_EXECUTORS_8", "TASK_CPUS_2").jvm["spark.master"] == "local[16]"


def test_a_cluster_gets_sizes_uncapped():
    names = ["NUM_EXECUTORS_64", "EXECUTOR_MEMORY_LARGE", "EXECUTOR_GPU_ENABLED"]
    jvm = on_cluster(ProfileRegistry().resolve(names), "yarn").jvm
    assert (jvm["spark.executor.instances"], jvm["spark.executor.memory"]) == ("64", "27g")
    assert jvm["spark.task.resource.gpu.amount"] == "1"
    assert not any("gpu" in key for key in locally("EXECUTOR_GPU_ENABLED").jvm)


def test_through_connect_each_setting_is_the_sessions_or_is_reported():
    registry, url = ProfileRegistry(), "sc://[::1]:15002/;use_ssl=true;user_id=a%3D"
    for name in registry.profiles:
        resolution = registry.resolve([name])
        settings = on_cluster(resolution, url)
        assert settings.jvm == {"spark.master": url}
        for key in resolution.settings.keys() - settings.session.keys():
            assert any(note.startswith(f"{name}: ") and key in note for note in settings.notes)


@pytest.mark.parametrize(
    "url",
    ["sc://", "sc://host:port", "sc://host:70000", "sc://host;token=a", "sc://host/;token=a="],
)
def test_a_malformed_connect_url_is_refused(url):
    with pytest.raises(CupolaError, match="has the form sc://HOST:PORT"):
        on_cluster(ProfileRegistry().resolve([]), url)


def test_every_profile_takes_effect_or_is_reported(spark_session):
    plain = locally()
    already_so = {"DYNAMIC_ALLOCATION_DISABLED", "NUM_EXECUTORS_2", "EXECUTOR_CORES_SMALL"}
    already_so |= {"DRIVER_CORES_SMALL", "DRIVER_CORES_MEDIUM", "DRIVER_CORES_LARGE"}
    for name in ProfileRegistry().profiles.keys() - already_so:
        settings = locally(name)
        assert settings != plain, name
        for key in settings.session:
            assert key.startswith("spark.cupola") or spark_session.conf.isModifiable(key), key


def test_a_repository_adds_and_overrides_profiles(repo):
    repo.write(
        "profiles/team.toml",
        """\ufeff
        [TINY]
        "spark.sql.shuffle.partitions" = 3
        sql.adaptive.enabled = false
        [SHUFFLE_PARTITIONS_SMALL]
        spark.sql.shuffle.partitions = 5
        """,
    )
    tiny = locally("TINY", repository=repo.root).session
    assert (tiny["spark.sql.shuffle.partitions"], tiny["spark.sql.adaptive.enabled"]) == (
        "3",
        "false",
    )
    assert "partitions=5" in repo.cupola("profiles").stdout
    repo.write("profiles/team.toml", "[TINY\n")
    with pytest.raises(CupolaError, match=r"team\.toml.*line 1"):
        locally(repository=repo.root)


def test_sql_settings_last_for_one_job(workspace, spark_session):
    key = "spark.sql.shuffle.partitions"
    before = spark_session.conf.getAll

    @configure(profile="SHUFFLE_PARTITIONS_SMALL")
    @transform_df(Output("/seen"))
    def seen(ctx):
        ctx.spark_session.conf.set("spark.sql.caseSensitive", "true")
        return ctx.spark_session.createDataFrame([(ctx.spark_session.conf.get(key),)], "n string")

    workspace.build(seen)
    assert workspace.dataset("/seen").pandas()["n"][0] == "20"
    assert spark_session.conf.getAll == before


@pytest.mark.parametrize(
    ("profiles", "params", "fix"),
    [
        ([], {"num_workers": 2}, PORTS),
        ([PORTS, "NUM_EXECUTORS_2"], {"num_workers": 5}, "5 workers.*4 task slot.*NUM_EXECUTORS_8"),
        ([PORTS, "NUM_EXECUTORS_1"], {"num_workers": 3}, "3 workers.*2 task slot"),
        (["DYNAMIC_ALLOCATION_MAX_8"], {}, "DYNAMIC_ALLOCATION_DISABLED"),
        ([], {"device": "gpu"}, "needs the profile EXECUTOR_GPU_ENABLED"),
        (["EXECUTOR_GPU_ENABLED"], {"device": "cuda"}, "needs a real GPU"),
    ],
)
def test_an_impossible_fit_fails_before_reading_and_names_the_fix(workspace, profiles, params, fix):
    if "real GPU" in fix and not why_no_gpu(0):
        pytest.skip("this machine has a GPU")
    workspace.put("/rows", pd.DataFrame({"x": [1.0]}))

    @configure(profile=profiles)
    @transform_df(Output("/out"), rows=Input("/rows"))
    def fit(rows):
        unreadable = rows.selectExpr("x", "cast(raise_error('was read') as double) as label")
        SparkXGBRegressor(features_col=["x"], **params).fit(unreadable)

    with pytest.raises(CupolaError, match=fix):
        workspace.build(fit)
