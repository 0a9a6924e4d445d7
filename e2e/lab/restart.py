"""A restart of the API server and its store, with many pods stored."""

import os
import select
import signal
import subprocess
import time
from pathlib import Path

from harness import workload
from kube import Client
from measuring import REQUESTS, figures, processes
from wide import CORE, create_all


def serves(last_pod: str) -> bool:
    """Ready, with every pod in a list, and a write goes through."""
    try:
        client = Client(timeout=60)
        if client.raw("GET", "/readyz")[0] != 200:
            return False
        found = client.must("GET", f"/api/v1/pods?labelSelector=name%3D{last_pod}")["items"]
        return bool(found and client.patch(f"{CORE}/pods/{last_pod}", {"metadata": {"labels": {"restarted": "yes"}}}))
    except (OSError, RuntimeError):
        return False


def kill(process: Path) -> list[str]:
    """Returns its command line."""
    command = (process / "cmdline").read_text().split("\0")[:-1]
    handle = os.pidfd_open(int(process.name))
    signal.pidfd_send_signal(handle, signal.SIGKILL)
    select.select([handle], [], [])
    return command


def restart(pods: int = 30000) -> None:
    """Kubernetes' controllers and scheduler stay down, so they cost it nothing. Muster's start with it."""
    spec = workload(container=REQUESTS, pod={"schedulerName": "nobody"})["spec"]["template"]["spec"]
    create_all(f"{CORE}/pods", [{"metadata": {"name": f"p{n}", "labels": {"name": f"p{n}"}}, "spec": spec} for n in range(pods)])
    # The lab has a process namespace of its own, so these are the ones that it started.
    commands = {name: kill(process) for process, name in list(processes()) if name.startswith(("muster", "etcd", "kube-"))}
    assert not serves("p0"), "the server was not ended: is its program called muster?"
    started = time.monotonic()
    for name, command in sorted(commands.items()):
        if not name.startswith(("kube-controller", "kube-scheduler")):
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        # An API server that finds no etcd waits long before it tries again.
        while name == "etcd" and subprocess.run(["curl", "-sfo", "/dev/null", "http://127.0.0.1:2379/health"], check=False).returncode:
            time.sleep(0.02)
    while not serves(f"p{pods - 1}"):
        assert time.monotonic() < started + 300, "it did not come back"
        time.sleep(0.02)
    figures[f"restart with {pods} pods s"] = time.monotonic() - started
