"""Three servers on three etcd members, through seeded faults. FAULTS=100 runs the long version."""

import json
import os
import random
import time

import pytest
from harness import Kubectl, eventually, is_ready, workload
from kube import Client
from machines import MIRROR, start_etcd
from witness import MAPS, Witnesses

MUSTER = os.environ["MUSTER"]


class Servers:
    def __init__(self, machines, monkeypatch, count=3):
        self.members, self.flags = start_etcd([machines.add(f"etcd{n}") for n in range(count)], machines.folder)
        self.hosts = [machines.add(f"server{n}") for n in range(count)]
        self.addresses = [host.address for host in self.hosts]
        monkeypatch.setenv("KUBECONFIG", str(self.hosts[0].folder / "data/kubeconfig"))

    def start(self, node_flag="--no-node"):
        self.programs = [host.start("muster", MUSTER, "up", node_flag, f"--data-dir={host.folder}/data",
                                    f"--listen={host.address}:6443", *self.flags) for host in self.hosts]
        self.all_answer()
        return self

    def all_answer(self):
        for address in self.addresses:
            eventually(lambda address=address: Client(timeout=1, server=address).raw("GET", "/readyz")[0] == 200)

    def etcdctl(self, *arguments):
        renamed = {"--etcd": "--endpoints", "--etcd-ca": "--cacert", "--etcd-cert": "--cert", "--etcd-key": "--key"}
        flags = [f"{renamed[name]}={value}" for name, value in (flag.split("=") for flag in self.flags)]
        return self.hosts[0].run("etcdctl", *flags, *arguments)

    def active(self):
        address = eventually(lambda: self.etcdctl("get", "/muster/leader", "--print-value-only").stdout.split(":")[0])
        return self.programs[self.addresses.index(address)]


def faults(servers, machines, chance):
    """Each fault as a pair: how to cause it, and how to mend it."""
    active, member = servers.active(), chance.choice(servers.members)

    def apart(machine, others):
        return lambda: machine.cut_off(*[other for other in others if other is not machine]), machine.reconnect

    return {
        "kill the active server": (active.kill, active.start),
        "pause the active server": (active.pause, active.resume),
        "cut the active server off from etcd": apart(active.machine, [each.machine for each in servers.members]),
        "cut the active server off from all but its clients": apart(active.machine, machines.all),
        "kill an etcd member": (member.kill, member.start),
        "cut an etcd member off from its peers": apart(member.machine, [each.machine for each in servers.members]),
        "cut an etcd member off": apart(member.machine, machines.all),
    }


class Ordinals:
    """A StatefulSet on every server's node and a joined one. The machines share a folder, in which each container
    keeps a folder named after its pod for as long as it runs."""

    SCRIPT = """trap 'sleep 0.5; rmdir /shared/$HOSTNAME; exit' TERM
                mkdir /shared/$HOSTNAME || echo $HOSTNAME >>/shared/twice; echo $NODE >>/shared/starts; sleep 9999 & wait"""

    def __init__(self, servers, machines):
        self.k, self.folder = Kubectl("default"), machines.folder / "shared"
        self.folder.mkdir()
        command = servers.hosts[0].run(MUSTER, "token", f"--data-dir={servers.hosts[0].folder}/data").stdout.split()
        worker = machines.add("worker")
        worker.start("muster", MUSTER, *command[1:], f"--data-dir={worker.folder}/data", MIRROR)
        eventually(lambda: [is_ready(node) for node in self.k.items("nodes")] == [True] * 4)
        container = {"command": ["sh", "-c", self.SCRIPT], "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
                     "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]}
        pod = {"nodeSelector": {}, "volumes": [{"name": "shared", "hostPath": {"path": str(self.folder)}}]}
        self.k.apply(workload("StatefulSet", "db", "busybox:1.36", container=container, pod=pod, replicas=4, podManagementPolicy="Parallel"))
        self.settle()

    def replace(self):
        self.k("delete", "pods", "--all", "--wait=false")

    def settle(self):
        eventually(lambda: [is_ready(pod) for pod in self.k.pods()] == [True] * 4, 60)
        eventually(lambda: len([each for each in self.folder.iterdir() if each.is_dir()]) == 4)

    def check(self, rounds):
        assert not (self.folder / "twice").exists(), (self.folder / "twice").read_text()
        starts = (self.folder / "starts").read_text().split()
        assert len(starts) == 4 * (rounds + 1) and "worker" in starts, starts


@pytest.mark.timeout(0)
def test_no_acknowledged_write_is_lost_and_writes_resume(machines, monkeypatch):
    servers, chance = Servers(machines, monkeypatch).start(MIRROR), random.Random(int(os.environ.get("SEED", "1")))
    order, gaps, rounds = [], {}, int(os.environ.get("FAULTS", "7"))
    ordinals = Ordinals(servers, machines)
    with Witnesses(servers.addresses) as seen:
        for _ in range(rounds):
            choices = faults(servers, machines, chance)
            order = order or chance.sample(sorted(choices), len(choices))
            cause, mend = choices[name := order.pop()]
            ordinals.replace()
            seen.longest_gap, began = 0, time.monotonic()
            cause()
            # Longer than a lease, so that whatever the fault sets off has happened.
            eventually(lambda began=began: seen.acknowledged_at > began + 3.5, 60)
            mend()
            servers.all_answer()
            eventually(lambda: servers.etcdctl("endpoint", "health").returncode == 0)
            gaps[name] = max(gaps.get(name, 0), seen.longest_gap)
            ordinals.settle()
    seen.check()
    ordinals.check(rounds)
    print(f"{len(seen.raised_to)} swaps, {len(seen.created)} creations, {seen.watched} events; the longest waits for a write:")
    print(*(f"  {seconds:.1f} s  {name}" for name, seconds in sorted(gaps.items())), sep="\n")


def test_an_object_above_etcds_request_limit_survives_a_failover(machines, monkeypatch):
    servers = Servers(machines, monkeypatch).start()
    # JSON spells each of these with six bytes.
    large = {"metadata": {"name": "large"}, "data": {"text": "\x01" * 450_000}}
    Client().must("POST", MAPS, large)
    active = servers.active()
    active.kill()
    active.start()
    servers.all_answer()
    assert Client().must("GET", f"{MAPS}/large")["data"] == large["data"]
    Client().must("DELETE", f"{MAPS}/large")
    assert servers.etcdctl("get", "/muster/parts/", "--prefix", "--keys-only").stdout.strip() == ""


def test_a_backup_moves_a_running_cluster_to_etcd_and_back(machines, monkeypatch, tmp_path):
    servers = Servers(machines, monkeypatch, count=1)
    host, file = servers.hosts[0], tmp_path / "backup"

    def alone(folder):
        program = host.start("alone", MUSTER, "up", "--no-node", f"--data-dir={tmp_path / folder}", f"--listen={host.address}:6443")
        servers.all_answer()
        return program

    # Every later client uses the first cluster's kubeconfig.
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "first/kubeconfig"))
    first = alone("first")
    made = Client().must("POST", MAPS, {"metadata": {"name": "kept"}, "data": {"a": "ä"}})
    host.run(MUSTER, "backup", str(file), f"--data-dir={tmp_path}/first").check_returncode()
    later = Client().must("POST", MAPS, {"metadata": {"name": "too-late"}})["metadata"]["resourceVersion"]
    first.kill()

    (cut := tmp_path / "cut").write_bytes(file.read_bytes()[:-9])
    assert "not a whole muster backup" in host.run(MUSTER, "restore", str(cut), *servers.flags).stderr
    assert "not a whole muster backup" in host.run(MUSTER, "restore", str(cut), f"--data-dir={tmp_path}/none").stderr
    assert not (tmp_path / "none").exists()
    # What a restore that was cut short, and then a term that ended between the parts of an object, leave behind.
    leftovers = "/muster/objects/configmaps/default/stray", f"/muster/parts/{10**15:020}/0"
    servers.etcdctl("put", leftovers[0], "stray").check_returncode()
    host.run(MUSTER, "restore", str(file), *servers.flags).check_returncode()
    servers.etcdctl("put", leftovers[1], "stray").check_returncode()
    assert "holds a cluster already" in host.run(MUSTER, "restore", str(file), *servers.flags).stderr
    assert "holds a cluster already" in host.run(MUSTER, "restore", str(file), f"--data-dir={tmp_path}/first").stderr
    servers.start()
    assert [servers.etcdctl("get", key).stdout for key in leftovers] == ["", ""]
    assert Client().must("GET", f"{MAPS}/kept") == made
    assert int(Client().must("GET", MAPS)["metadata"]["resourceVersion"]) > int(later)

    host.run(MUSTER, "backup", str(file), *servers.flags).check_returncode()
    servers.programs[0].kill()
    assert "add --etcd" in host.run(MUSTER, "up", "--no-node", f"--data-dir={host.folder}/data").stderr
    host.run(MUSTER, "restore", str(file), f"--data-dir={tmp_path}/second").check_returncode()
    alone("second")
    assert Client().must("GET", f"{MAPS}/kept") == made


def test_a_new_cluster_takes_nothing_from_a_restore_that_was_cut_short(machines, monkeypatch):
    servers, stray = Servers(machines, monkeypatch, count=1), {"metadata": {"namespace": "default", "name": "stray", "resourceVersion": "900"}}
    eventually(lambda: servers.etcdctl("put", "/muster/objects/configmaps/default/stray", json.dumps(stray)).returncode == 0)
    servers.start()
    assert Client().call("GET", f"{MAPS}/stray")[0] == 404


def test_an_unreachable_etcd_is_named_and_leaves_nothing(machines):
    host = machines.add("server")
    done = host.run(MUSTER, "up", "--no-node", f"--data-dir={host.folder}/data", "--etcd=http://127.0.0.1:2379")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "http://127.0.0.1:2379: Connection refused" in done.stderr
    assert not (host.folder / "data").exists()
