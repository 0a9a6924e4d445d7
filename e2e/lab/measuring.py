"""What the benchmarks share: meters, and ways to bring workloads up."""

import os
import re
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fake_nodes import FakeNodes
from harness import workload
from kube import Client, watch

DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
REQUESTS = {"resources": {"requests": {"cpu": "100m", "memory": "64Mi"}}}
figures: dict[str, float] = {}


def processes() -> Iterator[tuple[Path, str]]:
    for process in Path("/proc").glob("[0-9]*"):
        try:
            yield process, (process / "comm").read_text().strip()
        except OSError:
            continue


def cpu_seconds() -> float:
    """All that ran in the lab, containers included, less this script and the registry."""
    stat = next(p for p in (Path("/sys/fs/cgroup/unified/cpu.stat"), Path("/sys/fs/cgroup/cpu.stat")) if p.exists())
    registry = next(process for process, name in processes() if name == "docker-registry")
    registry_ns = sum(int(path.read_text().split()[0]) for path in registry.glob("task/*/schedstat"))
    return int(stat.read_text().split()[1]) / 1e6 - registry_ns / 1e9 - time.process_time()


def memory_mib() -> float:
    """Proportional set size of all but the containers' own programs, the registry and this script."""
    total = 0
    for process, name in processes():
        if int(process.name) not in (1, os.getpid()) and name not in ("docker-registry", "nginx", "sleep"):
            try:
                total += sum(map(int, re.findall(r"(?m)^Pss:\s+(\d+)", (process / "smaps_rollup").read_text())))
            except OSError:
                continue
    return total / 1024


@contextmanager
def timed(name: str) -> Iterator[None]:
    cpu, wall = cpu_seconds(), time.monotonic()
    yield
    figures[f"{name} s"] = time.monotonic() - wall
    figures[f"{name} cpu s"] = cpu_seconds() - cpu


def until_rolled_out(names: set[str], change: Callable[[str], dict]) -> None:
    wanted = {name: change(name)["metadata"]["generation"] for name in sorted(names)}
    while wanted:
        for kind, item in watch(DEPLOYMENTS):
            if kind == "ERROR":
                break
            name, status, replicas = item["metadata"]["name"], item["status"], item["spec"]["replicas"]
            counts = {status.get(key, 0) for key in ("replicas", "updatedReplicas", "availableReplicas")}
            if name in wanted and status.get("observedGeneration", 0) >= wanted[name] and counts == {replicas}:
                del wanted[name]
                if not wanted:
                    return


def deploy(client: Client, names: set[str], **shape: Any) -> None:
    until_rolled_out(names, lambda name: client.must("POST", DEPLOYMENTS, workload(name=name, **shape)))


def roll(client: Client, names: set[str], image: str) -> None:
    change = {"spec": {"template": {"spec": {"containers": [{"name": "app", "image": image}]}}}}
    until_rolled_out(names, lambda name: client.patch(f"{DEPLOYMENTS}/{name}", change))


def add_nodes(client: Client, count: int) -> None:
    nodes = FakeNodes(workers=8)
    for n in range(count):
        nodes.add(f"fake-{n}", zone="abc"[n % 3], client=client)
    time.sleep(3)


def median_of(name: str, runs: int, action: Callable[[int], object]) -> None:
    samples = []
    for run in range(runs):
        started = time.monotonic()
        action(run)
        samples.append(time.monotonic() - started)
    figures[f"{name} ms"] = statistics.median(samples) * 1000
