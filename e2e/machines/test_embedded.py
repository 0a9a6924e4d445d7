"""The embedded store through kills and a full disk. KILLS=200 runs the long version."""

import os
import random
import subprocess
import time

import pytest
from harness import eventually
from kube import Client
from witness import MAPS, Witnesses


def start(machines, monkeypatch, folder):
    host = machines.add("server")
    monkeypatch.setenv("KUBECONFIG", str(folder / "kubeconfig"))
    server = host.start("muster", os.environ["MUSTER"], "up", "--no-node", f"--data-dir={folder}", f"--listen={host.address}:6443")
    answers()
    return server


def answers():
    eventually(lambda: Client(timeout=1).raw("GET", "/readyz")[0] == 200)


@pytest.mark.timeout(0)
def test_no_acknowledged_write_is_lost_to_a_kill_at_any_moment(machines, monkeypatch, tmp_path):
    server, chance = start(machines, monkeypatch, tmp_path / "data"), random.Random(1)
    with Witnesses([server.machine.address]) as seen:
        for _ in range(int(os.environ.get("KILLS", "30"))):
            # Some of these fall within the start itself.
            time.sleep(chance.choice([0.02, 0.5]) * chance.random())
            server.kill()
            server.start()
        answers()
        eventually(lambda: seen.watched)
    seen.check()


def test_a_full_disk_refuses_new_objects_keeps_deletes_working_and_loses_nothing(machines, monkeypatch, tmp_path):
    image, disk = tmp_path / "image", tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", image, disk], check=True)
    server, client, kept = start(machines, monkeypatch, disk / "data"), Client(), []
    subprocess.run(["dd", "if=/dev/zero", f"of={disk}/flood", "bs=64k"], check=False, capture_output=True)

    def create():
        return client.call("POST", MAPS, {"metadata": {"generateName": "big-"}, "data": {"text": "x" * 200_000}})

    while (answer := create())[0] == 201:
        kept.append(answer[1]["metadata"]["name"])
    assert (answer[0], "disk" in answer[1]["message"]) == (507, True)
    client.must("DELETE", f"{MAPS}/{kept.pop()}")

    server.kill()
    server.start()
    answers()
    client = Client()
    assert set(kept) == {item["metadata"]["name"] for item in client.must("GET", MAPS)["items"]} - {"kube-root-ca.crt"}
    client.must("DELETE", f"{MAPS}/{kept.pop()}")
    (disk / "flood").unlink()
    eventually(lambda: create()[0] == 201)
    server.kill()
    subprocess.run(["umount", disk], check=True)
