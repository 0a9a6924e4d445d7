"""A `muster up` of the test's own inside `run none`, for tests of what surrounds a node."""

import os
import subprocess
from pathlib import Path
from typing import Any

from harness import Kubectl, eventually, is_ready

# Answers with the pod's name on TCP port 8080.
SERVER = "mkdir -p /tmp/www; hostname >/tmp/www/index.html; trap exit TERM; httpd -p 8080 -h /tmp/www; sleep 999 & wait"
# Answers every query with the address 192.0.2.7, on the address given.
RESOLVER = """
import socket, sys
server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind((sys.argv[1], 53))
while True:
    query, client = server.recvfrom(512)
    answer = bytes.fromhex("c00c 0001 0001 00000001 0004 c0000207")
    server.sendto(query[:2] + bytes.fromhex("8180 0001 0001 0000 0000") + query[12:] + answer, client)
"""


def sh(script: str) -> str:
    return subprocess.run(script, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


class Node:
    def __init__(self, folder: Path, *command: str) -> None:
        """`command` runs muster, and is the binary alone by default."""
        assert os.environ.get("LAB_TARGET") == "none", "run this inside `lab/run none`"
        self.command, self.data, self.log_file = command or (os.environ["MUSTER"],), folder / "data", folder / "muster.log"
        self.k = Kubectl("default")

    def run(self, *arguments: str) -> subprocess.CompletedProcess:
        command = [*self.command, *arguments, f"--data-dir={self.data}"]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)

    def up(self, *flags: str) -> None:
        command = [*self.command, "up", f"--data-dir={self.data}", "--registry-mirror=docker.io=http://127.0.0.1:5000", *flags]
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, stdin=subprocess.DEVNULL)
        eventually(lambda: "muster is up" in self.log() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()

    def down(self) -> None:
        done = self.run("down")
        assert done.returncode == 0, done.stderr
        self.process.wait()

    def log(self) -> str:
        return self.log_file.read_text()

    def serve(self, name: str, **container: Any) -> str:
        """Starts a pod, labelled with its name, and returns its address."""
        own = {"name": "app", "image": "busybox:1.36", "command": ["sh", "-c", SERVER], **container}
        self.k.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": {"containers": [own]}})

        def address() -> str:
            pod = self.k.get("pod", name)
            assert is_ready(pod), self.k("get", "events")
            return pod["status"]["podIP"]

        return eventually(address, 20)

    def shell(self, pod: str, script: str) -> str:
        return self.k.attempt("exec", pod, "--", "sh", "-c", f"exec 2>&1; {script}").stdout.strip()
