"""Muster ends, is killed or is taken down while pods run. Each scenario starts a muster of its own."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import images
import pytest
from harness import NODE_IP, Kubectl, consistently, eventually, expose, fetch, is_ready, muster, muster_only, workload
from test_pods import IDLE, Diary, app, claim, ended, hook, notes_sigterm, pod, sh, shell, start, status
from traffic import Traffic

pytestmark = muster_only
k = Kubectl("default")


class Up:
    def __init__(self, folder):
        self.folder = folder
        self.process = None

    def start(self, *flags):
        command = [os.environ["MUSTER"], "up", "--data-dir", self.folder, "--registry-mirror", "docker.io=http://127.0.0.1:5000"]
        if (self.folder / "uses-etcd").exists():
            command += ["--etcd", "http://127.0.0.1:2379"]
        with open(f"{self.folder}.log", "a") as log:
            self.process = subprocess.Popen([*command, *flags], stdout=log, stderr=log)
        eventually(lambda: k("get", "serviceaccount", "default"))

    def kill(self):
        self.process.kill()
        self.process.wait()

    def down(self):
        done = muster("down", "--data-dir", str(self.folder))
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture(scope="module", autouse=True)
def _machine_to_ourselves():
    labs = Up(Path(os.environ["LAB_DIR"], "data"))
    labs.down()
    yield
    labs.start()


@pytest.fixture
def up(monkeypatch):
    own = Up(Path(tempfile.mkdtemp(dir=os.environ["LAB_DIR"])))
    monkeypatch.setenv("KUBECONFIG", str(own.folder / "kubeconfig"))
    yield own
    own.down()
    print(Path(f"{own.folder}.log").read_text() if own.process else "")


def footprint():
    """All that a node adds to the machine."""
    def lines(*command):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()

    def is_foreign(process):
        try:
            return (process / "ns/pid").readlink() != Path("/proc/self/ns/pid").readlink()
        except OSError:
            return False

    return {
        "mounts": sorted(line.split()[4] for line in Path("/proc/self/mountinfo").read_text().splitlines()),
        "links": sorted(link["ifname"] for link in json.loads("".join(lines("ip", "-json", "link")))),
        "routes": lines("ip", "route"),
        "tables": lines("nft", "list", "tables"),
        "cgroups": sorted(folder for folder, _, _ in os.walk("/sys/fs/cgroup")),
        "containers": [process.name for process in Path("/proc").glob("[0-9]*") if is_foreign(process)],
    }


def assert_footprint_returns_to(before):
    def is_back():
        now = footprint()
        assert not (differences := {part: set(now[part]) ^ set(before[part]) for part in now if now[part] != before[part]}), differences
        return True

    eventually(is_back)


def test_after_a_kill_in_mid_rollout_nothing_restarts_and_nothing_is_lost(up, tmp_path):
    up.start()
    diary = Diary(tmp_path)
    probe = {"readinessProbe": {"httpGet": {"port": 80}, "periodSeconds": 1}}
    k.apply(workload(replicas=4, container=probe, minReadySeconds=1))
    k.rolled_out("deployment/web")
    _, node_port = expose(k, "web", 80)
    k("create", "configmap", "settings", "--from-literal=mode=old")
    waiter = shell("until [ -e /diary/go ]; do sleep 0.1; done; echo bye; touch /diary/gone; exit 9")
    start(k, pod(waiter, name="job", mounts=diary.mounts, restartPolicy="Never"),
          pod(shell(IDLE), mounts={"config": {"configMap": {"name": "settings"}}}))
    before = k.get("pod", "p")["metadata"]["resourceVersion"]
    k("set", "image", "deployment/web", "app=lab/web:v2")
    up.kill()
    (tmp_path / "go").touch()
    eventually((tmp_path / "gone").exists)
    assert fetch(NODE_IP, node_port) in ("v1", "v2")

    up.start()
    k.rolled_out("deployment/web")
    assert ended(k, "job")["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 9
    assert k("logs", "job") == "bye\n"
    assert {item["status"]["containerStatuses"][0]["restartCount"] for item in k.pods()} == {0}
    assert k.get("pod", "p")["metadata"]["resourceVersion"] == before
    k("patch", "configmap", "settings", "-p", '{"data": {"mode": "new"}}')
    eventually(lambda: sh(k, "cat /config/mode") == "new")


@pytest.mark.parametrize("killed", [False, True], ids=["up is running", "up was killed"])
def test_down_stops_pods_gracefully_and_leaves_only_the_data(up, tmp_path, killed):
    before = footprint()
    up.start()
    diary = Diary(tmp_path)
    graceful = shell(notes_sigterm("term"), lifecycle={"preStop": hook("echo hook >>/diary/log")})
    init = shell("echo init >>/data/inits", "init")
    start(k, pod(graceful, initContainers=[init], mounts=diary.mounts | claim(k, "ReadWriteOnce"), terminationGracePeriodSeconds=30),
          pod(shell(IDLE), name="job", restartPolicy="Never"))
    k.apply(workload())
    _, node_port = expose(k, "web", 80)
    eventually(lambda: fetch(NODE_IP, node_port) == "v1" and diary.words())
    if killed:
        up.kill()
    assert "3 pods were stopped" in up.down()
    assert up.process.wait(30) == (-signal.SIGKILL if killed else 0)
    assert diary.words() == ["up", "hook", "term"]
    assert_footprint_returns_to(before)

    up.start()
    eventually(lambda: fetch(NODE_IP, node_port) == "v1" and app(k)["restartCount"] == 1 and is_ready(k.get("pod", "p")))
    assert sh(k, "cat /data/inits").split() == ["init", "init"]
    assert ended(k, "job")["phase"] == "Failed"


def test_pods_come_back_when_the_supervisor_dies(up):
    up.start()
    start(k, pod({"name": "app", "image": "lab/web:v1"}))
    children = "".join(path.read_text() for path in Path(f"/proc/{up.process.pid}/task").glob("*/children"))
    [supervisor] = children.split()
    os.kill(int(supervisor), signal.SIGKILL)
    eventually(lambda: app(k)["restartCount"] == 1 and fetch(status(k)["podIP"], 80) == "v1")


def test_nothing_is_left_of_pods_that_came_and_went_between_kills(up):
    up.start()
    start(k, pod(shell(IDLE)))
    k("delete", "pod", "p")
    time.sleep(1)
    before = footprint()
    chance = random.Random(int(os.environ.get("CHURN_SEED", "1")))
    memory = {"volumes": [{"name": "desk", "emptyDir": {"medium": "Memory"}}], "terminationGracePeriodSeconds": 1}
    container = {"command": ["sh", "-c", IDLE], "volumeMounts": [{"name": "desk", "mountPath": "/desk"}]}
    for number in range(int(os.environ.get("CHURN_ROUNDS", "6"))):
        k.apply(workload(name=f"w{number}", image="busybox:1.36", replicas=10, container=container, pod=memory))
        k("delete", "pods", "-l", f"app=w{number - 1}", "--wait=false", *chance.choice([[], ["--force", "--grace-period=0"]]))
        k("delete", "deployment", f"w{number - 2}", "--wait=false", "--ignore-not-found")
        time.sleep(chance.random() * 0.3)
        up.kill()
        up.start()
    eventually(lambda: len(pods := k.items("pods")) == 20 and all(map(is_ready, pods)), 60)
    assert len({item["status"]["podIP"] for item in k.pods()}) == 20
    assert {item["status"]["containerStatuses"][0]["restartCount"] for item in k.pods()} == {0}
    k("delete", "deployments", "--all")
    eventually(lambda: not k.items("pods"), 60)
    assert_footprint_returns_to(before)
    eventually(lambda: not [*up.folder.glob("runtime/pods/*"), *up.folder.glob("runtime/memory/*")])


POSTGRES = Path("/usr/lib/postgresql/15")


def import_postgres(up, home):
    programs = [POSTGRES / "bin" / name for name in ("postgres", "initdb", "psql", "pg_isready")]
    programs += [POSTGRES / "lib" / name for name in ("plpgsql.so", "dict_snowball.so")]
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True))
    shared = [path for path in Path("/usr/share/postgresql/15").rglob("*") if path.is_file() and "man" not in path.parts]
    files = {str(path)[1:]: Path(path).read_bytes() for path in {*programs, *libraries, *shared}}
    layers = [images.busybox_layer(), images.layer(files, dirs=("usr/share/zoneinfo",))]
    images.publish(home, "lab/postgres:15", layers, ["postgres"], Env=[f"PATH={POSTGRES}/bin:/bin"], User="nobody", StopSignal="SIGINT")
    done = muster("image", "import", "--data-dir", str(up.folder), str(home / "archives/lab-postgres-15.tar"))
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not POSTGRES.exists(), reason="needs Debian's postgresql-15 package")
def test_postgresql_keeps_its_rows_through_an_update_a_kill_and_down(up, tmp_path):
    up.start()
    import_postgres(up, tmp_path)
    script = """[ -e $PGDATA/PG_VERSION ] || { initdb -U app && echo 'host all all all trust' >>$PGDATA/pg_hba.conf; }
                chmod 700 $PGDATA; exec postgres -h '*' -k /tmp"""
    server = {"command": ["sh", "-c", script], "env": [{"name": "PGDATA", "value": "/data/pg"}],
              "readinessProbe": {"exec": {"command": ["pg_isready", "-h", "localhost", "-U", "app"]}, "timeoutSeconds": 10},
              "volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    disk = {"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}
    k("create", "service", "clusterip", "db", "--clusterip=None")
    k.apply(workload("StatefulSet", "db", "lab/postgres:15", container=server, serviceName="db", volumeClaimTemplates=[disk]))
    start(k, pod(shell(IDLE, image="lab/postgres:15")))
    k.rolled_out("statefulset/db")

    def query(statement):
        return sh(k, f"PGCONNECT_TIMEOUT=3 psql -h db-0.db -U app postgres -Atc '{statement}'")

    eventually(lambda: query("create table numbers as select generate_series(1, 100) n"))
    for disturb in (lambda: k("rollout", "restart", "statefulset/db"), lambda: (up.kill(), up.start()), lambda: (up.down(), up.start())):
        disturb()
        k.rolled_out("statefulset/db")
        eventually(lambda: query("select sum(n) from numbers") == "5050", 60)
    assert "database system is shut down" in k("logs", "db-0", "--previous")


def conditions():
    return {condition["type"] for condition in k.get("node", "lab")["status"]["conditions"] if condition["status"] == "True"}


@pytest.fixture
def small_disk(up):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300m", "none", up.folder], check=True)
    yield
    up.down()
    subprocess.run(["umount", up.folder], check=True)


def test_a_full_disk_evicts_the_pod_that_filled_it_and_no_other(up, small_disk):
    up.start()
    start(k, pod(shell(IDLE), name="innocent"), pod(shell(IDLE)))
    free = shutil.disk_usage(up.folder).free >> 20
    sh(k, f"dd if=/dev/zero of=/tmp/file bs=1M count={free - 20}")
    end = ended(k)
    assert end["reason"] == "Evicted" and "low on resource: ephemeral-storage" in end["message"]
    assert conditions() == {"Ready", "DiskPressure"} and shutil.disk_usage(up.folder).free > 100 << 20
    consistently(lambda: is_ready(k.get("pod", "innocent")), 4)


def test_on_a_disk_that_something_else_has_filled_pods_serve_and_can_be_deleted(up, small_disk):
    up.start()
    k.apply(workload())
    start(k, pod(shell(IDLE)))
    _, node_port = expose(k, "web", 80)
    eventually(lambda: fetch(NODE_IP, node_port) == "v1")
    subprocess.run(["dd", "if=/dev/zero", f"of={up.folder}/ballast", "bs=64k"], capture_output=True, check=False)
    assert shutil.disk_usage(up.folder).free < 64 << 10
    k("delete", "pod", "p", "--timeout=30s")
    consistently(lambda: fetch(NODE_IP, node_port) == "v1", 12)
    assert "1 pod was stopped" in up.down()


def test_a_shortage_of_memory_evicts_best_effort_first(up, tmp_path):
    """A copy stands in for /proc/meminfo, in the lab's own mount namespace."""
    up.start()
    size = {"cpu": "100m", "memory": "64Mi"}
    start(k, pod(shell(IDLE, resources={"limits": size}), name="guaranteed"), pod(shell(IDLE)))
    (short := tmp_path / "meminfo").write_text("MemTotal: 4000000 kB\nMemAvailable: 50000 kB\n")
    subprocess.run(["mount", "--bind", short, "/proc/meminfo"], check=True)
    try:
        end = ended(k)
    finally:
        subprocess.run(["umount", "/proc/meminfo"], check=True)
    assert end["reason"] == "Evicted" and "low on resource: memory" in end["message"]
    assert conditions() == {"Ready", "MemoryPressure"} and is_ready(k.get("pod", "guaranteed"))


def test_without_root_or_slirp4netns_a_node_is_refused_in_one_line_and_simulated_ones_run():
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o777)
        program, data = shutil.copy(os.environ["MUSTER"], home), Path(home, "data")
        command = [program, "up", "--data-dir", str(data)]
        done = subprocess.run(command, user=65534, env={"PATH": home}, capture_output=True, text=True, timeout=30, check=False)
        assert done.returncode == 1 and len(done.stderr.splitlines()) == 1 and "--no-node" in done.stderr
        assert not data.exists()

        process = subprocess.Popen([*command, "--no-node", "--simulated-nodes", "3"], user=65534)
        try:
            config = f"--kubeconfig={data}/kubeconfig"
            eventually(lambda: k(config, "create", "deployment", "web", "--image=anything", "--replicas=9"))
            k(config, "rollout", "status", "deployment/web", "--timeout=60s")
            assert {item["spec"]["nodeName"] for item in k.items(config, "pods")} == {"sim-0", "sim-1", "sim-2"}
            subprocess.run([program, "down", "--data-dir", data], user=65534, timeout=60, check=True)
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_the_proxy_serves_through_a_restart_and_down_removes_its_routing(up):
    rules = subprocess.check_output(["ip", "rule"])
    up.start()
    k.apply(workload(replicas=2))
    k.rolled_out("deployment/web")
    _, node_port = expose(k, "web", 80, appProtocol="http")
    k("create", "ingress", "web", "--rule=/*=web:80")
    eventually(lambda: fetch(NODE_IP, 80) == fetch(NODE_IP, node_port) == "v1")
    with Traffic(NODE_IP, node_port, keep_alive=True) as kept, Traffic(NODE_IP, 80) as fresh:
        up.kill()
        assert fetch(NODE_IP, 80) == fetch(NODE_IP, node_port) == "v1"
        up.start()
        k("set", "image", "deployment/web", "app=lab/web:v2")
        k.rolled_out("deployment/web")
        eventually(lambda: kept.answers["v2"] and fresh.answers["v2"])
    assert not kept.failures and not fresh.failures
    up.down()
    assert subprocess.check_output(["ip", "rule"]) == rules
