"""Rolls 200 simulated pods again and again, and fails if the file or the memory still grows in the second half.

Usage: run none python3 churn.py [WRITES]    (default: a million, which is 12 a second for a day)
"""

import os
import sys
from pathlib import Path

from growth import start
from kube import Client
from measuring import DEPLOYMENTS, deploy, memory_mib, roll


def main(writes: int = 1_000_000) -> None:
    server, names = start(20), {f"app-{n}" for n in range(10)}
    deploy(Client(), names, replicas=20, pod={"nodeSelector": {}})
    halves: list[list[tuple[float, float]]] = [[], []]
    client, rounds = Client(), 0
    while (written := int(client.must("GET", f"{DEPLOYMENTS}?fieldSelector=metadata.name=none")["metadata"]["resourceVersion"])) < writes:
        rounds += 1
        roll(client, names, f"app:{rounds}")
        on_disk = sum(file.stat().st_size for file in Path(os.environ["LAB_DIR"], "data").glob("state.db*")) / 2**20
        halves[written > writes // 2].append((on_disk, memory_mib()))
    server.kill()
    for index, name in enumerate(("file", "memory")):
        first, second = (max(sample[index] for sample in half) for half in halves)
        print(f"{name}: at most {first:.1f} MiB in the first half of {rounds * len(names)} rollouts, {second:.1f} MiB in the second")
        assert second < first * 1.1


main(*map(int, sys.argv[1:]))
