"""Muster beside other users of the machine's network: it works, or it says what to change."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import NODE_IP, eventually, expose, fetch, muster
from one_node import RESOLVER, Node, sh

DOCKER = "{0} -N DOCKER-USER; {0} -A FORWARD -j DOCKER-USER; {0} -P FORWARD DROP"
UNDO = "{0} -P FORWARD ACCEPT; {0} -F; {0} -X"
OWN_TABLE = """nft 'table inet guard { chain onward { type filter hook forward priority 10; ct state established accept; reject; }; }'"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("sharing"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(node.data / "kubeconfig"))
        node.up()
        node.serve("client")
        node.server = node.serve("server")
        yield node
        node.down()


def warnings(node, since=0):
    entries = [json.loads(line) for line in node.log()[since:].splitlines() if line.startswith("{")]
    return [entry["message"] for entry in entries if entry["level"] == "WARN"]


def pods_connect(node):
    return node.shell("client", f"nc -w 1 {node.server} 8080 </dev/null >/dev/null && echo yes") == "yes"


@pytest.mark.parametrize(("block", "undo"), [
    (DOCKER.format("iptables-nft"), UNDO.format("iptables-nft")),
    (OWN_TABLE, "nft delete table inet guard"),
    # Nothing announces a change of the legacy tables, but Docker adds its bridge's address along with them.
    (DOCKER.format("iptables-legacy") + "; ip address add 172.17.0.1/16 dev lab1", UNDO.format("iptables-legacy") + "; ip address flush lab1"),
], ids=["docker", "nftables", "legacy"])
def test_the_command_in_the_warning_gets_pods_through_a_firewall(node, block, undo):
    if "legacy" in block and subprocess.run(["iptables-legacy", "-S"], capture_output=True, check=False).returncode:
        pytest.skip("this kernel has no legacy iptables")
    since = len(node.log())
    sh(block)
    try:
        [warning] = eventually(lambda: warnings(node, since), 10)
        assert not pods_connect(node)
        sh(re.search("`(.*)`", warning)[1])
        assert pods_connect(node)
        if "legacy" not in block:
            eventually(lambda: "nothing is in the pods' way" in node.log()[since:], 10)
    finally:
        sh(undo)


def test_pods_resolve_names_through_a_resolver_on_the_loopback(node):
    settings = Path("/etc/resolv.conf")
    before = settings.read_text()
    settings.write_text("nameserver 127.0.0.53\n")
    with subprocess.Popen([sys.executable, "-c", RESOLVER, "127.0.0.53"]) as resolver:
        try:
            eventually(lambda: "192.0.2.7" in node.shell("client", "nslookup -type=a example.test."), 10)
        finally:
            resolver.kill()
            settings.write_text(before)


def test_a_second_muster_names_the_first_and_leaves_it_alone(node, tmp_path):
    second = [f"--data-dir={tmp_path}/second"]
    assert "choose another port with --listen" in muster("up", *second).stderr
    refusal = muster("up", *second, "--listen=127.0.0.1:6444")
    assert (refusal.returncode, f"muster down --data-dir {node.data}" in refusal.stderr) == (1, True)
    muster("down", *second)
    assert pods_connect(node)


def test_a_range_in_use_is_refused_at_the_start_and_reported_later(node, tmp_path):
    taken = f"ip link set lo up; ip route add 10.96.7.0/24 dev lo; exec {node.command[0]} up --data-dir={tmp_path}/data"
    refusal = subprocess.run(["unshare", "--net", "sh", "-c", taken], capture_output=True, text=True, timeout=30, check=False)
    assert (refusal.returncode, "ip route del 10.96.7.0/24" in refusal.stderr) == (1, True)

    since = len(node.log())
    sh("ip route add 10.244.200.0/24 dev lab0; ip route add 10.96.0.0/12 dev lab0")
    try:
        eventually(lambda: len(warnings(node, since)) == 2, 10)
        assert "ip route del 10.244.200.0/24" in node.log() and "hides that part of the network 10.96.0.0/12" in node.log()
    finally:
        sh("ip route del 10.244.200.0/24; ip route del 10.96.0.0/12")


def test_the_node_follows_the_machine_to_a_new_address(node):
    def move(old, new):
        sh(f"ip address del {old}/24 dev lab0; ip address add {new}/24 dev lab0; ip route replace default dev lab0")
        eventually(lambda: node.k.get("node", "lab")["status"]["addresses"][0]["address"] == new)

    _, port = expose(node.k, "server", 8080)
    node.k("expose", "pod", "server", "--name=balanced", "--type=LoadBalancer", "--port=8000", "--target-port=8080")
    try:
        move(NODE_IP, "10.78.0.1")
        eventually(lambda: fetch("10.78.0.1", port) == fetch("10.78.0.1", 8000) == "server")
        eventually(lambda: node.k.get("pod", "server")["status"]["hostIP"] == "10.78.0.1")
        assert node.k.get("pod", "server")["status"]["containerStatuses"][0]["restartCount"] == 0
    finally:
        move("10.78.0.1", NODE_IP)
