"""Canary and blue/green releases on three nodes, one of which is late."""

import os
import signal
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

import test_nodes
from harness import consistently, eventually, expose, fetch
from machines import child_of
from traffic import Traffic

cluster = test_nodes.cluster
WAITING = {"phase": "Progressing", "message": "waiting for node c to apply the routing"}


def under_policy(k, **policy):
    k.apply(test_nodes.spread("lab/web:v1"))
    k.rolled_out("deployment/web")
    _, port = expose(k, "web", 80, appProtocol="http")
    k.apply({"apiVersion": "muster.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": {"name": "web"},
             "spec": {"deployment": "web", "service": "web", **policy}})
    eventually(lambda: shows(k, phase="Healthy"))
    return port


def shows(k, **fields):
    status = k.get("rolloutpolicy", "web")["status"]
    assert status.items() >= fields.items(), status
    return True


def shares(nodes, port, version="v2"):
    """The percentage of each node's requests that a version answers."""
    return [Counter(fetch(node.address, port) for _ in range(100))[version] for node in nodes]


def promote(k):
    """The command ends once the nodes have the routing."""
    return subprocess.Popen([test_nodes.MUSTER, "promote", "deployment/web", "-n", k.namespace])


@contextmanager
def steady_load(cluster, port):
    with ExitStack() as stack:
        loads = [stack.enter_context(Traffic(node.address, port, clients=1, keep_alive=True, timeout=10)) for node in cluster.nodes.values()]
        yield
    assert [dict(load.failures) for load in loads] == [{}] * 3


@contextmanager
def late(node):
    """Its proxy goes on serving, and hears of no change."""
    node.programs[-1].pause()
    try:
        yield
    finally:
        node.programs[-1].resume()


@contextmanager
def frozen_proxy(node):
    """The node itself hears of every change."""
    threads = Path(f"/proc/{child_of(node.programs[-1].process)}/task")
    [supervisor] = [int(pid) for children in threads.glob("*/children") for pid in children.read_text().split()]
    os.kill(supervisor, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(supervisor, signal.SIGCONT)


def test_a_canarys_weight_is_published_once_every_proxy_has_it(k, cluster):
    steps = [{"replicas": 2, "weight": 20}, {"pause": {}}, {"replicas": 2, "weight": 60}, {"pause": {}}]
    port = under_policy(k, canary={"steps": steps})
    with late(cluster.c):
        k("set", "image", "deployment/web", "app=lab/web:v2")
        eventually(lambda: shows(k, **WAITING))
        consistently(lambda: shows(k, **WAITING, weight=0) and len(k.pods()) == 3, 1)
    eventually(lambda: shows(k, phase="Paused", weight=20))
    assert shares(cluster.nodes.values(), port) == [20, 20, 20]
    with frozen_proxy(cluster.c):
        promotion = promote(k)
        eventually(lambda: shares([cluster.a, cluster.b], port) == [60, 60])
        # Longer than a leaving pod would wait for a silent proxy.
        consistently(lambda: shows(k, **WAITING, weight=20) and promotion.poll() is None, 2.5)
    assert promotion.wait() == 0 and shows(k, phase="Paused", weight=60)
    assert shares(cluster.nodes.values(), port) == [60, 60, 60]
    with steady_load(cluster, port):
        assert promote(k).wait() == 0
        k.rolled_out("deployment/web")
        assert shares(cluster.nodes.values(), port) == [100, 100, 100]
        eventually(lambda: len(k.items("pods")) == 3)


def test_errors_add_up_over_the_nodes_and_abort_on_all(k, cluster):
    port = under_policy(k, canary={"steps": [{"weight": 50}, {"pause": {}}]}, abortIf={"errorPercentAbove": 5, "minRequests": 20})
    k("set", "image", "deployment/web", "app=lab/web:errors")
    eventually(lambda: shows(k, phase="Paused", weight=50))
    for node in cluster.b, cluster.c:
        assert shows(k, phase="Paused")
        node.run("curl", "-sm5", *[f"{node.address}:{port}"] * 20).check_returncode()
    eventually(lambda: shows(k, phase="Aborted", weight=0))
    assert "20 of 20 requests failed" in k.get("rolloutpolicy", "web")["status"]["message"]
    assert shares(cluster.nodes.values(), port, "v1") == [100, 100, 100]


def test_blue_green_is_complete_and_stops_the_old_pods_once_every_node_has_switched(k, cluster):
    _, preview = expose(k, "preview", 80, labels={"app": "web"})
    port = under_policy(k, blueGreen={"previewService": "preview", "keepOldSeconds": 0})
    k("set", "image", "deployment/web", "app=lab/web:v2")
    eventually(lambda: shows(k, phase="Paused"))
    assert [shares(cluster.nodes.values(), each) for each in (port, preview)] == [[0, 0, 0], [100, 100, 100]]
    with steady_load(cluster, port):
        with late(cluster.c):
            promotion = promote(k)
            eventually(lambda: shares(cluster.nodes.values(), port) == [100, 100, 0])
            assert "timed out" in k.refused("rollout", "status", "deployment/web", "--timeout=3s")
            assert shows(k, **WAITING, weight=0) and len(k.pods()) == 6
        assert promotion.wait() == 0
        k.rolled_out("deployment/web")
        assert shares(cluster.nodes.values(), port) == [100, 100, 100]
        eventually(lambda: shows(k, phase="Healthy", weight=100) and len(k.items("pods")) == 3)
