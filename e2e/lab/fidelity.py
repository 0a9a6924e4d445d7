"""Measures how well `muster rehearse` predicts a cluster.

    lab/run reference --no-node python3 lab/fidelity.py [--count 200] [--seeds 7,31] [--lanes 16]

Each seed draws a workload and a change to it. The change is rehearsed from the manifests alone, and then played on the
cluster, with fake nodes. Exits with 1 unless every outcome and 98% of the figures agree. For each miss it prints the
cluster's writes in their order; --verbose does so for every seed.
"""

import argparse
import json
import os
import queue
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from census import Census, Moment, cause, follow, table
from fake_nodes import FakeNodes
from harness import is_ready
from kube import Client

MOST_NODES = 6
NODE_CPU = 4
# Long enough for the controllers to take every step that they can before the next pod turns ready.
STARTUP = 3
# Longer than the scheduler's pauses between retries.
STANDSTILL = 25
PATHS = dict.fromkeys(["Pod", "ResourceQuota", "Secret", "ServiceAccount"], "api/v1") | {"PodDisruptionBudget": "apis/policy/v1"}
SELECTOR = {"matchLabels": {"app": "web"}}
HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"


class Result(NamedTuple):
    outcome: str
    fewest_available: int
    most_pods: int


@dataclass
class Scenario:
    kind: str
    nodes: int
    replicas: tuple[int, int]
    strategy: dict
    rule: str
    quota: int | None
    has_budget: bool
    is_broken: bool

    @staticmethod
    def draw(seed: int) -> "Scenario":
        rng = random.Random(seed)
        kind = rng.choices(["Deployment", "StatefulSet", "DaemonSet"], [70, 15, 15])[0]
        nodes = rng.randint(2, MOST_NODES)
        rule = rng.choice(["none", "cpu"] if kind == "DaemonSet" else ["none", "none", "apart", "apart", "spread-hosts", "spread-zones", "cpu"])
        room = {"apart": nodes, "cpu": nodes * 2}.get(rule, 12)
        old = nodes if kind == "DaemonSet" else rng.randint(max(1, room - 2) if room < 12 else 1, room)
        old = min(old, 5) if kind == "StatefulSet" else old
        new = max(1, old + rng.choice([-2, -1, 1, 3])) if kind != "DaemonSet" and rng.random() < 0.2 else old
        surge, unavailable = rng.choice([(1, 0), (0, 1), (1, 1), (2, 0), (0, 2), (3, 1), ("25%", "25%"), ("50%", 0), (0, "50%"), ("100%", "10%")])
        if kind == "DaemonSet" and surge:
            unavailable = 0
        strategy: dict = {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}
        if kind == "StatefulSet":
            strategy = {"rollingUpdate": {"partition": rng.choice([0, 0, 1])}}
        elif kind == "Deployment" and rng.random() < 0.12:
            strategy = {"type": "Recreate"}
        quota = old + rng.choice([0, 0, 1, 2]) if rng.random() < 0.25 else None
        return Scenario(kind, nodes, (old, new), strategy, rule, quota, rng.random() < 0.3, rng.random() < 0.2)

    def workload(self, lane: int, is_new: bool) -> dict:
        tag = "v1" if not is_new else "crash" if self.is_broken else "v2"
        container: dict = {"name": "app", "image": f"lab/web:{tag}", "readinessProbe": {"tcpSocket": {"port": 80}, "periodSeconds": 1}}
        pod: dict = {"nodeSelector": {f"lab/first-{self.nodes}": str(lane)}, "containers": [container]}
        if self.rule == "apart":
            pod["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": SELECTOR, "topologyKey": HOSTNAME}]}}
        elif self.rule == "cpu":
            container["resources"] = {"requests": {"cpu": "3" if self.kind == "DaemonSet" else "2"}}
        elif self.rule != "none":
            key = HOSTNAME if self.rule == "spread-hosts" else ZONE
            pod["topologySpreadConstraints"] = [{"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": SELECTOR}]
        spec: dict = {"selector": SELECTOR, "template": {"metadata": {"labels": {"app": "web"}}, "spec": pod}}
        spec["strategy" if self.kind == "Deployment" else "updateStrategy"] = self.strategy
        if self.kind != "DaemonSet":
            spec["replicas"] = self.replicas[is_new]
        return {"apiVersion": "apps/v1", "kind": self.kind, "metadata": {"name": "web"}, "spec": spec}

    def surroundings(self) -> list[dict]:
        # The bound on Secrets only serves to find out when the quota is in force.
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "spec": {"hard": {"pods": str(self.quota), "secrets": "0"}}}
        budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "spec": {"selector": SELECTOR, "maxUnavailable": 1}}
        return [item | {"metadata": {"name": "web"}} for item, wanted in [(quota, self.quota), (budget, self.has_budget)] if wanted]


def rehearse(scenario: Scenario) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        old, new = Path(folder, "old.json"), Path(folder, "new.json")
        old.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": [*scenario.surroundings(), scenario.workload(0, False)]}))
        new.write_text(json.dumps(scenario.workload(0, True)))
        platform = "muster" if os.environ.get("LAB_TARGET") == "muster" else "kubernetes"
        flags = [f"--from={old}", f"--filename={new}", f"--nodes={scenario.nodes}", f"--node-cpu={NODE_CPU}", f"--startup={STARTUP}", f"--as={platform}"]
        flags += ["--fault=never-ready"] * scenario.is_broken
        done = subprocess.run([os.environ["MUSTER"], "rehearse", "-o", "json", *flags], capture_output=True, text=True, check=False)
    if done.returncode > 1:
        raise RuntimeError(done.stderr)
    report = json.loads(done.stdout)
    return Result(report["outcome"], report["workloads"][0]["minAvailable"], report["workloads"][0]["maxPods"])


class SlowNodes(FakeNodes):
    """A pod of the new version takes STARTUP seconds to start."""

    def _advance(self, client: Client, pod: dict) -> None:
        if "deletionTimestamp" in pod["metadata"] or pod["spec"]["containers"][0]["image"].endswith(":v1") or "waited" in pod:
            super()._advance(client, pod)
        else:
            threading.Timer(STARTUP, self._work.put, [pod | {"waited": True}]).start()


def is_rolled_out(workload: dict) -> bool:
    spec, status = workload["spec"], workload["status"]
    if status.get("observedGeneration") != workload["metadata"]["generation"]:
        return False
    if workload["kind"] == "DaemonSet":
        return status.get("updatedNumberScheduled") == status.get("numberAvailable") == status["desiredNumberScheduled"]
    kept = spec.get("updateStrategy", {}).get("rollingUpdate", {}).get("partition", 0)
    return status.get("updatedReplicas", 0) >= spec["replicas"] - kept and status.get("availableReplicas") == status.get("replicas") == spec["replicas"]


def wait_for(probe: Callable[[], Any]) -> None:
    deadline = time.monotonic() + 120
    while not probe():
        if time.monotonic() > deadline:
            raise TimeoutError(f"the cluster does not get to line {probe.__code__.co_firstlineno}")
        time.sleep(0.5)


def nudge(client: Client, collection: str) -> None:
    """After a quota's refusals, a controller backs off for minutes. A change to its object makes it try again now."""
    for item in client.must("GET", collection)["items"]:
        client.patch(f"{collection}/{item['metadata']['name']}", {"metadata": {"annotations": {"lab/nudged": str(time.time())}}})


class Lab:
    """Plays scenarios side by side, each in a namespace of its own and on the nodes of one lane."""

    def __init__(self, lanes: int) -> None:
        self.censuses: dict[str, Census] = {}
        self.lanes: queue.SimpleQueue[int] = queue.SimpleQueue()
        nodes, client = SlowNodes(), Client()
        for lane in range(lanes):
            for index in range(MOST_NODES):
                nodes.add(f"lane-{lane}-{index}", "abc"[index % 3], cpu=str(NODE_CPU), client=client)
                labels = {f"lab/first-{count}": str(lane) for count in range(index + 1, MOST_NODES + 1)}
                client.patch(f"/api/v1/nodes/lane-{lane}-{index}", {"metadata": {"labels": labels}})
            self.lanes.put(lane)
        wait_for(lambda: not any(node["spec"].get("taints") for node in client.must("GET", "/api/v1/nodes")["items"]))
        follow(self.censuses)

    def play(self, seed: int, scenario: Scenario) -> tuple[Result, list[Moment]]:
        lane, client, namespace = self.lanes.get(), Client(), f"seed-{seed}-{time.monotonic_ns()}"
        census = self.censuses[namespace] = Census()

        def collection(kind: str) -> str:
            return f"/{PATHS.get(kind, 'apis/apps/v1')}/namespaces/{namespace}/{kind.lower()}s"

        def pods() -> list[dict]:
            return client.must("GET", collection("Pod"))["items"]

        def is_quota_in_force() -> bool:
            """Admission learns of a quota from a cache, and until then lets everything in."""
            used = client.must("GET", f"{collection('ResourceQuota')}/web")["status"].get("used", {})
            answer = client.call("POST", f"{collection('Secret')}?dryRun=All", {"metadata": {"name": "trial"}})[1]
            return used.get("pods") == str(scenario.replicas[0]) and "exceeded quota" in answer.get("message", "")

        client.must("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
        wait_for(lambda: client.call("GET", f"{collection('ServiceAccount')}/default")[0] == 200)
        client.must("POST", collection(scenario.kind), scenario.workload(lane, False))
        path = f"{collection(scenario.kind)}/web"
        wait_for(lambda: is_rolled_out(client.must("GET", path)) and sum(map(is_ready, pods())) == scenario.replicas[0])
        for item in scenario.surroundings():
            client.must("POST", collection(item["kind"]), item)
        wait_for(lambda: not scenario.quota or is_quota_in_force())

        census.changed_at = time.monotonic()
        start = int(client.patch(path, {"spec": scenario.workload(lane, True)["spec"]})["metadata"]["resourceVersion"])
        while not (is_done := is_rolled_out(client.must("GET", path))) and time.monotonic() < census.changed_at + STANDSTILL:
            time.sleep(1)
            if scenario.quota and time.monotonic() > census.changed_at + STARTUP + 2:
                nudge(client, collection("ReplicaSet" if scenario.kind == "Deployment" else scenario.kind))
        wait_for(lambda: census.has_seen(pods()))
        moments = self.censuses.pop(namespace).since(start)
        result = Result("complete" if is_done else "stuck", min(moment.available for moment in moments), max(moment.pods for moment in moments))

        client.must("DELETE", path)
        wait_for(lambda: not pods())
        self.lanes.put(lane)
        if any(event["reason"] == "NodeNotReady" for event in client.must("GET", f"/api/v1/namespaces/{namespace}/events")["items"]):
            print(f"seed {seed}: a fake node missed its heartbeats, so it is played again", flush=True)
            return self.play(seed, scenario)
        return result, moments


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=200, help="plays the seeds from 0 up to this")
    parser.add_argument("--seeds", type=lambda text: [int(seed) for seed in text.split(",")], help="plays only these")
    parser.add_argument("--lanes", type=int, default=16, help="how many play at once")
    parser.add_argument("--verbose", action="store_true", help="prints the writes of those that agree too")
    arguments = parser.parse_args()
    seeds = arguments.seeds or range(arguments.count)
    lanes = min(arguments.lanes, len(seeds))
    lab = Lab(lanes)

    def compare(seed: int) -> tuple[Result, Result]:
        scenario = Scenario.draw(seed)
        predicted, (actual, moments) = rehearse(scenario), lab.play(seed, scenario)
        if predicted != actual or arguments.verbose:
            verdict = cause(moments, predicted.most_pods, scenario.quota) if predicted[:2] == actual[:2] else "no known cause"
            lines = [f"predicted {predicted}", f"actual    {actual}", "they agree" if predicted == actual else verdict, *table(moments, predicted.most_pods)]
            print("\n  ".join([f"seed {seed}: {scenario}", *lines]) + "\n", end="", flush=True)
        return predicted, actual

    with ThreadPoolExecutor(lanes) as pool:
        pairs = list(pool.map(compare, seeds))
    outcomes = sum(predicted.outcome == actual.outcome for predicted, actual in pairs)
    figures = sum(predicted[1:] == actual[1:] for predicted, actual in pairs)
    stuck = sum(actual.outcome == "stuck" for _, actual in pairs)
    print(f"{len(pairs)} scenarios, {stuck} of them stuck: the outcome agrees in {outcomes}, and both figures in {figures}")
    return int(outcomes < len(pairs) or figures < 0.98 * len(pairs))


if __name__ == "__main__":
    sys.exit(main())
