"""Memory and cores are a container's, not its host's."""

import json
import os

import psutil
import pytest

from cupola.core import conf
from cupola.core.cgroups import Cgroups
from cupola_profiles import Machine
from support import run_python

MB = 1 << 20
V1_UNLIMITED = 9223372036854771712


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Puts this process, on a host with 64 cores, into groups that are files in a folder."""

    def enter(groups, mounts, files):
        top = tmp_path / "sys fs"
        lines = ["22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw"]
        for root, folder, kind, options in mounts:
            point = str(top / folder).replace(" ", r"\040")
            lines.append(f"30 22 0:26 {root} {point} ro shared:4 - {kind} cgroup rw,{options}")
        (tmp_path / "mountinfo").write_text("\n".join(lines) + "\n")
        (tmp_path / "cgroup").write_text(groups + "\n")
        for name, text in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(f"{text}\n")
        monkeypatch.setattr(conf, "_cgroups", lambda: Cgroups.of_process(tmp_path))
        conf._cpu_limits.cache_clear()

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    yield enter
    conf._cpu_limits.cache_clear()


def resources():
    return conf.usable_cores(), conf.total_memory() // MB, conf.free_memory() // MB


V2 = [("/", "", "cgroup2", "nsdelegate")]


def test_a_v2_container(enter, monkeypatch):
    files = {
        "cpu.max": "250000 100000",
        "memory.max": 512 * MB,
        "memory.high": "max",
        "memory.current": 500 * MB,
        "memory.stat": f"shmem {50 * MB}\nactive_file {100 * MB}\ninactive_file {200 * MB}",
    }
    enter("0::/", V2, files)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert resources() == (3, 512, 312)
    assert Machine.this() == Machine(3, 512)
    assert conf.task_threads() == 3


def test_the_tightest_of_nested_groups_counts(enter):
    files = {
        "pod/cpu.max": "50000 100000",
        "pod/memory.max": 600 * MB,
        "pod/memory.current": 550 * MB,
        "pod/box/cpu.max": "max 100000",
        "pod/box/memory.max": "max",
        "pod/box/memory.high": 400 * MB,
        "pod/box/memory.current": 100 * MB,
        "other/memory.max": MB,
        "other/memory.current": 0,
    }
    enter("0::/pod/box/job", V2, files)
    assert resources() == (1, 400, 50)


@pytest.mark.parametrize(("root", "own"), [("/docker/a", ""), ("/", "docker/a")])
def test_v1_from_inside_a_container_and_from_its_host(enter, root, own):
    mounts = [
        (root, "cpu", "cgroup", "cpu,cpuacct"),
        (root, "memory", "cgroup", "memory"),
        (root, "cpuset", "cgroup", "cpuset"),
        ("/", "unified", "cgroup2", "nsdelegate"),
    ]
    files = {
        f"cpu/{own}/cpu.cfs_quota_us": 200000,
        f"cpu/{own}/cpu.cfs_period_us": 50000,
        f"memory/{own}/memory.limit_in_bytes": V1_UNLIMITED,
        f"memory/{own}/memory.usage_in_bytes": 200 * MB,
        f"memory/{own}/memory.stat": f"hierarchical_memory_limit {256 * MB}\n"
        f"inactive_file {MB}\ntotal_inactive_file {80 * MB}",
    }
    enter("5:cpuset:/\n4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n0::/", mounts, files)
    assert resources() == (4, 256, 136)


def test_affinity_counts_when_it_is_tighter_than_the_quota(enter):
    enter("0::/", V2, {"cpu.max": "12800000 100000"})
    assert conf.usable_cores() == 64


def test_a_group_over_its_limit_has_nothing_free(enter):
    enter("0::/", V2, {"memory.high": 100 * MB, "memory.current": 101 * MB})
    assert conf.free_memory() == 0


@pytest.mark.parametrize("groups", ["", "0::/", "1:cpu,memory:/", "0::/../elsewhere"])
def test_without_limits_the_host_counts(enter, groups):
    files = {
        "cpu.max": "100000 100000" if ".." in groups else "max 100000",
        "v1/cpu.cfs_quota_us": -1,
        "v1/cpu.cfs_period_us": 100000,
        "v1/memory.limit_in_bytes": V1_UNLIMITED,
    }
    enter(groups, [*V2, ("/", "v1", "cgroup", "cpu,memory")], files)
    assert (conf.usable_cores(), conf.total_memory()) == (64, psutil.virtual_memory().total)


def test_a_system_without_cgroups(tmp_path):
    assert Cgroups.of_process(tmp_path) == Cgroups((), ())


# In a JVM of its own, since the pod builder keeps Spark's default resource profile in a global.
PODS = """
    import json, pyspark, sys
    from pyspark.java_gateway import launch_gateway
    from cupola.ml.resources import executor_memory_outside_heap

    jvm = launch_gateway().jvm
    spark, nothing = jvm.org.apache.spark, jvm.scala.Option.empty()
    k8s = spark.deploy.k8s

    def companion(package, name):
        return getattr(getattr(package, f"{name}$"), "MODULE$")

    for case in json.loads(sys.argv[1]):
        settings = spark.SparkConf(False)
        usual = {"kubernetes.container.image": "i", "driver.host": "d", "executor.memory": "10g"}
        for key, value in (usual | case).items():
            settings.set(f"spark.{key}", value)
        profiles = companion(spark.resource, "ResourceProfile")
        profiles.clearDefaultProfile()
        step = k8s.features.BasicExecutorFeatureStep(
            companion(k8s, "KubernetesConf").createExecutorConf(settings, "1", "app", nothing, 0),
            spark.SecurityManager(
                settings,
                nothing,
                getattr(companion(spark, "SecurityManager"), "$lessinit$greater$default$3")(),
            ),
            profiles.getOrCreateDefaultProfile(settings),
        )
        pod = step.configurePod(companion(k8s, "SparkPod").initialPod())
        limit = int(pod.container().getResources().getLimits().get("memory").getAmount())
        heap = settings.getSizeAsMb("spark.executor.memory")
        ours = executor_memory_outside_heap(settings.get, "k8s://x", pyspark.__version__)
        print(json.dumps([limit - heap, ours >> 20]))
"""


@pytest.mark.slow
def test_memory_outside_the_heap_is_what_spark_gives_a_pod(tmp_path):
    cases = [
        {},
        {"executor.memory": "1g"},
        {"executor.memory": "1g", "executor.minMemoryOverhead": "2g"},
        {"executor.memoryOverhead": "1g", "executor.pyspark.memory": "4g"},
        {"kubernetes.resource.type": "python", "executor.pyspark.memory": "4g"},
        {"kubernetes.memoryOverheadFactor": "0.4"},
        {"kubernetes.memoryOverheadFactor": "0.4", "executor.memoryOverheadFactor": "0.23"},
        {"memory.offHeap.size": "2g"},
        {"memory.offHeap.size": "2g", "memory.offHeap.enabled": "true"},
    ]
    lines = run_python(PODS, tmp_path, json.dumps(cases)).splitlines()
    granted, counted = zip(*map(json.loads, lines), strict=True)
    assert (len(granted), granted[0]) == (len(cases), 1024)
    assert counted == granted
