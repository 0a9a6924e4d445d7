"""`muster up` as the user nobody. Every mount here is in the lab's own mount namespace."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import NODE_IP, eventually, expose, fetch, muster, workload
from machines import BRIDGE, SUBNET
from one_node import RESOLVER, SERVER, Node, sh

AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--reset-env")
# Answers over HTTP on port 8080, and over UDP on 5353, with the address that it sees.
WHO_ASKS = """
import http.server, signal, socket, sys, threading
class Who(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.headers.get("X-Forwarded-For", self.client_address[0]).encode())
http.server.socket.getfqdn = str
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
threading.Thread(target=http.server.ThreadingHTTPServer(("", 8080), Who).serve_forever, daemon=True).start()
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.bind(("", 5353))
while True:
    client = udp.recvfrom(9)[1]
    udp.sendto(client[0].encode(), client)
"""
# Its socket is connected, so it takes an answer only from the address that it asked.
ASK_OVER_UDP = """
import socket, sys
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.settimeout(1)
udp.connect((sys.argv[1], int(sys.argv[2])))
udp.send(b"?")
print(udp.recv(99).decode())
"""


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
        k.apply(workload(name="host", image="lab/pause:1", pod={"hostNetwork": True, "hostIPC": True, "terminationGracePeriodSeconds": 0}))
        k.rolled_out("deployment/host")
        for pod in ("client", "deployment/host"):
            assert "192.0.2.7" in node.shell(pod, "nslookup -type=a example.test.")
        k("delete", "deployment", "host")
    assert node.shell("client", "id -u; wget -qO- web; nc -w 1 kubernetes 443 </dev/null && echo api").split() == ["1000", "v1", "api"]
    assert "its memory limit is not enforced" in k("describe", "pod", "client")
    assert "another name for root" not in k("get", "events")
    node.serve("high", securityContext={"runAsUser": 70000})
    eventually(lambda: "its user 70000 is only another name for root" in k("describe", "pod", "high"), 5)
    k("delete", "pod", "high")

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


def test_outside_clients_are_seen_and_judged_by_their_own_addresses(node, home, machines):
    (home / "ids").write_text("nobody:200000:65536\n")
    node.up()
    k, friend, stranger = node.k, machines.add("friend"), machines.add("stranger")
    ports = [{"containerPort": 8080, "hostPort": 8081}, {"containerPort": 5353, "hostPort": 8081, "protocol": "UDP"}]
    # The images have no UDP server, so it borrows a Python that any user can read.
    server = {"command": ["chroot", "/host", "/usr/bin/python3", "-Bc", WHO_ASKS], "ports": ports,
              "volumeMounts": [{"name": "host", "mountPath": "/host", "readOnly": True}]}
    k.apply(workload(image="busybox:1.36", container=server, pod={"volumes": [{"name": "host", "hostPath": {"path": "/"}}]}))

    def service(name, number, **spec):
        own = [{"name": "tcp", "port": number, "targetPort": 8080}, {"name": "udp", "port": number, "targetPort": 5353, "protocol": "UDP"},
               {"name": "http", "port": number + 1, "targetPort": 8080, "appProtocol": "http"}]
        spec |= {"type": "LoadBalancer", "selector": {"app": "web"}, "ports": [port | {"nodePort": port["port"] + 22000} for port in own]}
        k.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})

    service("local", 8100, externalTrafficPolicy="Local")
    service("cluster", 8200)
    route = {"parentRefs": [{"name": "door"}], "rules": [{"backendRefs": [{"name": "cluster", "port": 8201}]}]}
    door = {"gatewayClassName": "muster", "listeners": [{"name": "http", "port": 8300, "protocol": "HTTP"}]}
    for kind, spec in (("Gateway", door), ("HTTPRoute", route)):
        k.apply({"apiVersion": "gateway.networking.k8s.io/v1", "kind": kind, "metadata": {"name": "door"}, "spec": spec})
    shown = [("tcp", port) for port in (8081, 8100, 8101, 30100, 30101, 8300)] + [("udp", port) for port in (8081, 8100, 30100)]
    disguised = [("tcp", port) for port in (8200, 8201, 30200, 30201)] + [("udp", port) for port in (8200, 30200)]

    def seen(client, doors=(*shown, *disguised)):
        """The address that the pod sees through each door that answers."""
        def ask(door):
            protocol, port = door
            tcp, udp = ("curl", "-sfm1", f"{NODE_IP}:{port}"), (sys.executable, "-Sc", ASK_OVER_UDP, NODE_IP, str(port))
            return client.run(*(tcp if protocol == "tcp" else udp)).stdout.strip()

        with ThreadPoolExecutor(8) as pool:
            return {door: answer for door, answer in zip(doors, pool.map(ask, doors)) if answer}

    def await_service(client, address):
        def is_served():
            assert seen(client) == dict.fromkeys(shown, address) | dict.fromkeys(disguised, "10.244.0.1")
            return True

        eventually(is_served)

    def admit(*peers):
        spec = {"podSelector": {}, "ingress": [{"from": peers}]}
        k.apply({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "guard"}, "spec": spec})

    await_service(stranger, stranger.address)
    # A pod that goes out to a second address of the machine comes back from the first.
    sh("ip address add 10.77.0.9/24 dev lab0")
    assert node.shell("deployment/web", "wget -qO- 10.77.0.9:30100") == "169.254.77.99"
    service("second", 8400, externalIPs=["10.77.0.9", "203.0.113.7"], externalTrafficPolicy="Local")
    for ask in (("curl", "-sfm1", "10.77.0.9:8400"), ("curl", "-sfm1", "10.77.0.9:8401"), (sys.executable, "-Sc", ASK_OVER_UDP, "10.77.0.9", "8400")):
        eventually(lambda ask=ask: stranger.run(*ask).stdout.strip() == stranger.address, 10)
    assert "PortInUse" not in k("get", "events")
    k("delete", "service", "second")
    eventually(lambda: ":840" not in sh("ss -Hlntu"), 10)
    sh("ip address del 10.77.0.9/24 dev lab0")
    admit({"ipBlock": {"cidr": f"{friend.address}/32"}}, {"podSelector": {}})
    eventually(lambda: not seen(stranger))
    await_service(friend, friend.address)
    assert fetch("127.0.0.1", 30200) == fetch(NODE_IP, 8200) == "10.244.0.1"
    node.process.kill()
    node.process.wait()
    assert not seen(stranger)
    await_service(friend, friend.address)
    node.up()

    # A network that uses the cluster's range is a reason to run without root.
    twin = k.pods()[0]["status"]["podIP"]
    sh(f"ip route add {twin} dev {BRIDGE}")
    stranger.run("sh", "-ec", f"ip address add {twin} dev eth0; ip route add {NODE_IP} via {SUBNET}.1 src {twin}").check_returncode()
    assert not seen(stranger)
    k("delete", "networkpolicy", "guard")
    await_service(stranger, "169.254.77.99")

    service("cluster", 8200, loadBalancerSourceRanges=[f"{friend.address}/32"])
    eventually(lambda: not seen(stranger, [("tcp", 8200), ("tcp", 8201), ("udp", 8200)]))
    await_service(friend, friend.address)
    k("delete", "deployment", "web")
    # Closed at once, where a timeout would be 28.
    eventually(lambda: not k.items("pods") and friend.run("curl", "-sm5", f"{NODE_IP}:30200").returncode in (52, 56), 15)


@pytest.mark.parametrize("ids", ["nobody:200000:65536\n", ""], ids=["subordinate ids", "one id"])
def test_an_imported_image_runs_with_its_whiteouts(node, home, ids):
    (home / "ids").write_text(ids)
    archive = Path(os.environ["LAB_HOME"], "archives/lab-settings-1.tar")
    assert "imported docker.io/mine/first:1" in node.run("image", "import", str(archive), "--name=mine/first:1").stdout
    eventually(lambda: not nobodys_processes(), 5)
    for command in (("image", "import", str(archive)), ("up", "--listen=127.0.0.1:0"), ("down",)):
        assert "holds an ordinary user's node" in muster(*command, f"--data-dir={node.data}").stderr

    # This import starts the namespaces, and ends only after the node has moved into them.
    command = [*node.command, "image", "import", "-", "--name=mine/second:1", f"--data-dir={node.data}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as slow:
        eventually(lambda: "slirp4netns" in nobodys_processes(), 10)
        node.up()
        assert b"imported docker.io/mine/second:1" in slow.communicate(archive.read_bytes())[0]
    for name in ("first", "second"):
        node.serve(name, image=f"mine/{name}:1", imagePullPolicy="Never", command=["sh", "-c", f"trap exit USR1; {SERVER}"])
        assert node.shell(name, "id -un; ls /app /cache").split() == ["nobody", "/app:", "kept", "/cache:", "new"]
    _, port = expose(node.k, "second", 8080)
    eventually(lambda: fetch(NODE_IP, port) == "second", 10)
    assert node.run("image", "remove", "mine/first:1").returncode == 0
    assert "mine/first" not in node.run("image", "list").stdout


def test_with_one_id_a_pod_still_is_its_user_and_is_told_what_is_missing(node, home):
    (home / "ids").write_text("")
    node.up()
    node.serve("alone", securityContext={"runAsUser": 1000, "runAsGroup": 2000, "runAsNonRoot": True})
    assert node.shell("alone", "id -u; id -g; grep CapEff /proc/1/status").split() == ["1000", "2000", "CapEff:", "0" * 16]
    assert "/etc/subuid" in json.dumps(node.k.items("events"))
    node.down()
    eventually(lambda: not nobodys_processes(), 5)


def test_the_death_of_the_keeper_is_told_and_down_mends_it(node, home):
    (home / "ids").write_text("")
    node.up()
    node.serve("web")
    _, port = expose(node.k, "web", 8080)
    [keeper] = [line.split()[0] for line in nobodys_processes().splitlines() if "muster keep" in line]
    os.kill(int(keeper), signal.SIGKILL)
    eventually(lambda: "run `muster down` and start again" in node.log(), 5)
    assert "the pods were killed" in node.run("down").stderr
    eventually(lambda: not nobodys_processes(), 5)
    node.up()
    eventually(lambda: fetch(NODE_IP, port) == "web")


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
