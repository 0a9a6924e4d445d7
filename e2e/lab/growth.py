"""Muster alone on simulated nodes, 30 pods to a node: cost per pod, latency in a rollout, a restart, and memory afterwards.

Usage: run none python3 growth.py PODS [SECONDS_TO_REST]
"""

import os
import re
import subprocess
import sys
import threading
import time

from harness import eventually
from kube import Client
from measuring import DEPLOYMENTS, REQUESTS, cpu_seconds, deploy, figures, memory_mib, roll, timed


def start(nodes: int) -> subprocess.Popen:
    flags = ["--no-node", f"--simulated-nodes={nodes}", f"--data-dir={os.environ['LAB_DIR']}/data", "--log-level=warn"]
    server = subprocess.Popen([os.environ["MUSTER"], "up", *flags], stdout=subprocess.DEVNULL)
    while not os.path.exists(os.environ["KUBECONFIG"]):
        time.sleep(0.005)
    while True:
        try:
            Client().must("GET", f"/api/v1/nodes/sim-{nodes - 1}")
            return server
        except (OSError, RuntimeError):
            time.sleep(0.005)


def sample_latency(delays: dict[str, list[float]], done: threading.Event) -> None:
    client = Client()
    path = "/api/v1/namespaces/kube-public/configmaps"
    client.must("POST", path, {"metadata": {"name": "probe"}})
    while not done.wait(0.01):
        for verb, body in (("GET", None), ("PATCH", {"data": {"at": str(time.time())}})):
            started = time.monotonic()
            client.must(verb, f"{path}/probe", body, "application/merge-patch+json")
            delays.setdefault(verb, []).append(time.monotonic() - started)


def main(pods: int = 3000, rest: int = 10) -> None:
    server, names = start(pods // 30), {f"app-{n}" for n in range(pods // 50)}
    time.sleep(2)
    figures["memory with nodes only MiB"] = empty = memory_mib()
    before = cpu_seconds()
    with timed("available"):
        deploy(Client(timeout=600), names, replicas=50, container=REQUESTS, pod={"nodeSelector": {}})
    figures["memory when available MiB"] = memory_mib()

    delays: dict[str, list[float]] = {}
    done = threading.Event()
    sampler = threading.Thread(target=sample_latency, args=(delays, done))
    sampler.start()
    with timed("rolled"):
        roll(Client(timeout=600), names, "lab/web:v2")
    done.set()
    sampler.join()
    for verb, samples in delays.items():
        figures[f"p99 of {verb} meanwhile ms"] = sorted(samples)[len(samples) * 99 // 100] * 1000
    figures["cpu per pod µs"] = (cpu_seconds() - before) / pods * 1e6
    figures["memory per pod KiB"] = (memory_mib() - empty) / pods * 1024
    with open(f"/proc/{server.pid}/status") as status:
        figures["peak memory MiB"] = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024

    server.kill()
    server.wait()
    started = time.monotonic()
    server = start(pods // 30)
    Client().patch(f"{DEPLOYMENTS}/app-0", {"metadata": {"labels": {"restarted": "yes"}}})
    figures["restart to first write s"] = time.monotonic() - started

    Client(timeout=600).must("DELETE", DEPLOYMENTS)
    # A paged list would keep its snapshot, and so the pods, in memory.
    eventually(lambda: not re.search(rb'storage_objects{resource="pods"} [1-9]', Client().raw("GET", "/metrics")[1]), 600)
    time.sleep(rest)
    figures[f"memory {rest} s after deletion MiB"] = memory_mib()
    server.kill()
    print(*(f"{name:40}{value:10.2f}" for name, value in figures.items()), sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
