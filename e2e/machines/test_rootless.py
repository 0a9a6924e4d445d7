"""`muster up` as the user nobody. Every mount here is in the lab's own mount namespace."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import NODE_IP, eventually, expose, fetch, workload
from one_node import RESOLVER, Node, sh

AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--reset-env")


@pytest.fixture(scope="module")
def home():
    """A folder that nobody owns, with the binary, on a machine where users may make tunnels, as on a desktop."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        shutil.copy(os.environ["MUSTER"], f"{folder}/muster")
        sh(f"chown 65534 {folder}; mount -t tmpfs none /dev/net; mknod -m 666 /dev/net/tun c 10 200")
        sh(f"touch {folder}/ids; mount --bind {folder}/ids /etc/subuid; mount --bind {folder}/ids /etc/subgid")
        yield Path(folder)
        sh("umount /dev/net /etc/subuid /etc/subgid")


@pytest.fixture
def node(home, monkeypatch):
    node = Node(home, *AS_NOBODY, str(home / "muster"))
    monkeypatch.setenv("KUBECONFIG", str(node.data / "kubeconfig"))
    yield node
    node.run("down")
    shutil.rmtree(node.data, ignore_errors=True)


def nobodys_processes():
    return subprocess.run(["pgrep", "-a", "-r", "R,S,D", "-u", "65534,200999"], capture_output=True, text=True, check=False).stdout


def test_with_subordinate_ids_the_node_serves_reaches_out_and_outlives_up(node, home, machines):
    (home / "ids").write_text("nobody:200000:65536\n")
    node.up()
    k = node.k
    k.apply(workload(pod={"shareProcessNamespace": True}))
    _, port = expose(k, "web", 80)
    backend = {"service": {"name": "web", "port": {"number": 80}}}
    k.apply({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": "web"}, "spec": {"defaultBackend": backend}})
    node.serve("client", resources={"limits": {"memory": "64Mi"}}, securityContext={"runAsUser": 1000})
    k.rolled_out("deployment/web")

    far = machines.add("far")
    eventually(lambda: fetch("127.0.0.1", port) == fetch(NODE_IP, port) == "v1")
    assert far.run("curl", "-s", f"{NODE_IP}:{port}").stdout.strip() == "v1"
    assert k.get("node", "lab")["status"]["addresses"][0]["address"] == NODE_IP
    assert "muster" not in sh("ip link; nft list tables")

    eventually(lambda: "ip_unprivileged_port_start=80" in (node.data / "runtime/supervisor.log").read_text(), 10)
    with ExitStack() as undo:
        sh("sysctl -q net.ipv4.ip_unprivileged_port_start=80")
        undo.callback(sh, "sysctl -q net.ipv4.ip_unprivileged_port_start=1024")
        eventually(lambda: fetch(NODE_IP, 80) == "v1")

        resolver = undo.enter_context(subprocess.Popen([sys.executable, "-c", RESOLVER, "127.0.0.1"]))
        undo.callback(resolver.kill)
        far.start("server", "busybox", "httpd", "-f", "-p", "8000", "-h", str(home))
        eventually(lambda: node.shell("client", f"wget -qO- {far.address}:8000/ids") == "nobody:200000:65536")
        assert "192.0.2.7" in node.shell("client", "nslookup -type=a example.test.")
    assert node.shell("client", "id -u; wget -qO- web; nc -w 1 kubernetes 443 </dev/null && echo api").split() == ["1000", "v1", "api"]
    assert "its memory limit is not enforced" in k("describe", "pod", "client")

    node.process.kill()
    node.process.wait()
    assert fetch("127.0.0.1", port) == "v1"
    node.up()
    assert node.shell("client", "wget -qO- web") == "v1"
    assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in k.pods()] == [0, 0]
    node.down()
    eventually(lambda: not nobodys_processes(), 5)
    with socket.create_server(("", port)):
        pass


def test_with_one_id_a_pod_still_is_its_user_and_is_told_what_is_missing(node, home):
    (home / "ids").write_text("")
    node.up()
    node.serve("alone", securityContext={"runAsUser": 1000, "runAsGroup": 2000, "runAsNonRoot": True})
    assert node.shell("alone", "id -u; id -g; grep CapEff /proc/1/status").split() == ["1000", "2000", "CapEff:", "0" * 16]
    assert "/etc/subuid" in json.dumps(node.k.items("events"))
    node.down()
    eventually(lambda: not nobodys_processes(), 5)


def test_what_forbids_it_is_one_line_with_the_remedy(node):
    # A user namespace may forbid further ones below it.
    forbid = 'echo 1 >/proc/sys/user/max_user_namespaces; exec unshare --map-user=1 --map-group=1 "$@"'
    causes = {
        "user.max_user_namespaces": ("unshare", "--map-root-user", "sh", "-c", forbid, "sh"),
        "needs slirp4netns": ("env", "PATH=/nowhere"),
    }
    binary = node.command[-1]
    for remedy, wrapper in causes.items():
        refusal = Node(node.data.parent, *AS_NOBODY, *wrapper, binary).run("up")
        assert (refusal.returncode, refusal.stderr.count("\n"), remedy in refusal.stderr) == (1, 1, True), refusal.stderr
