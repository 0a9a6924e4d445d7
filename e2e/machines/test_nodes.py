"""A server and two joined machines, each a node in a zone of its own. The scenarios share them."""

import json
import os
import socket
import ssl
import struct
import subprocess
import time
from contextlib import ExitStack
from datetime import datetime

import pytest
from harness import consistently, eventually, expose, fetch, is_ready, workload
from machines import MIRROR, Machines
from traffic import Traffic

MUSTER = os.environ["MUSTER"]
ZONE = "topology.kubernetes.io/zone"
SLEEP = {"command": ["sh", "-c", "trap exit TERM; echo started; sleep 9999 & wait"]}


class Cluster:
    def __init__(self, machines):
        self.machines, self.nodes = machines, {name: machines.add(name) for name in "abc"}
        self.a, self.b, self.c = self.nodes.values()
        self.a.start("muster", MUSTER, "up", "--listen=0.0.0.0:6443", f"--advertise={self.a.address}:6443", *self.flags(self.a))
        self.url, _, self.token = eventually(lambda: self.invite().stdout.split()[2:])
        config = (self.a.folder / "data/kubeconfig").read_text()
        (machines.folder / "kubeconfig").write_text(config.replace("127.0.0.1", self.a.address))
        for node in (self.b, self.c):
            node.start("muster", MUSTER, "join", self.url, "--token", self.token, *self.flags(node))

    def flags(self, node):
        return [f"--data-dir={node.folder}/data", f"--node-label={ZONE}=zone-{node.name}", MIRROR]

    def invite(self, *flags):
        return self.a.run(MUSTER, "token", f"--data-dir={self.a.folder}/data", *flags)

    def restart(self, node):
        node.programs[-1].kill()
        return node.start("muster", MUSTER, "join", f"--data-dir={node.folder}/data", MIRROR)


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    with Machines(tmp_path_factory.mktemp("nodes")) as machines, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(machines.folder / "kubeconfig"))
        made = Cluster(machines)
        eventually(lambda: subprocess.run(["kubectl", "wait", "--for=condition=Ready", "node/a", "node/b", "node/c"], check=False).returncode == 0)
        yield made


def pod(name, node, image="busybox:1.36", container=SLEEP, **spec):
    containers = [{"name": "app", "image": image, **container}]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}},
            "spec": {"nodeName": node, "containers": containers, **spec}}


def start(k, *pods):
    k.apply(*pods)
    k("wait", "--for=condition=Ready", "pods", "--all", "--timeout=60s")


def spread(image, **pod_spec):
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": {"app": "web"}},
            "matchLabelKeys": ["pod-template-hash"]}
    return workload(image=image, replicas=3, pod={"nodeSelector": {}, "topologySpreadConstraints": [rule], **pod_spec})


def homes(k):
    return sorted(each["spec"]["nodeName"] for each in k.pods("app=web") if is_ready(each))


def has_moved_from(k, node):
    """Both facts come from one list: the node's pod can be ready in one list and not in the next, with no replacement yet."""
    nodes = homes(k)
    return len(nodes) == 3 and node not in nodes


def test_pods_services_names_and_policies_work_across_machines(k, cluster):
    nodes = k.items("nodes")
    assert [node["metadata"]["labels"][ZONE] for node in nodes] == ["zone-a", "zone-b", "zone-c"]
    assert sorted(node["spec"]["podCIDR"] for node in nodes) == ["10.244.0.0/22", "10.244.4.0/23", "10.244.6.0/23"]
    start(k, pod("web", "b", "lab/naive:v1", {}), pod("on-a", "a"), pod("on-c", "c"))
    cluster_ip, port = expose(k, "web", 8080)
    address = k.get("pod", "web")["status"]["podIP"]

    def reaches(client, target):
        return k.attempt("exec", client, "--", "timeout", "2", "wget", "-qO-", target).stdout.strip() == "v1"

    assert all(reaches(client, target) for client in ("on-a", "on-c") for target in ("web", f"{address}:8080"))
    for node in cluster.nodes.values():
        assert fetch(node.address, port) == "v1"
        assert node.run("curl", "-sm2", cluster_ip, f"{address}:8080").stdout.split() == ["v1", "v1"]
    k("exec", "web", "--", "sh", "-c", "head -c 300000 /dev/zero >/www/large")
    assert k("exec", "on-c", "--", "sh", "-c", "timeout 5 wget -qO- web/large | wc -c").strip() == "300000"

    token = k("exec", "on-c", "--", "cat", "/var/run/secrets/kubernetes.io/serviceaccount/token")
    answer = cluster.c.run("curl", "-skm2", "-H", f"Authorization: Bearer {token}", "https://10.96.0.1/api")
    assert json.loads(answer.stdout)["kind"] == "APIVersions"

    rule = {"from": [{"podSelector": {"matchLabels": {"app": "on-c"}}}]}
    k.apply({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "web"},
             "spec": {"podSelector": {"matchLabels": {"app": "web"}}, "ingress": [rule]}})
    eventually(lambda: not reaches("on-a", "web"))
    assert reaches("on-c", "web")
    k("label", "pod", "on-a", "app=on-c", "--overwrite")
    eventually(lambda: reaches("on-a", "web"))


def test_streams_and_usage_reach_a_joined_node(k):
    start(k, pod("far", "b"), pod("web", "c", "lab/web:v1", {}))
    assert eventually(lambda: k("logs", "far")) == "started\n"
    assert "previous" in k.refused("logs", "far", "--previous")
    text = "line ä\n" * 100_000
    assert k("exec", "-i", "far", "--", "cat", stdin=text) == text
    done = k.attempt("exec", "far", "--", "sh", "-c", "echo out; echo err >&2; exit 7")
    assert (done.returncode, done.stdout, done.stderr.splitlines()[0]) == (7, "out\n", "err")
    with subprocess.Popen(["kubectl", "-n", k.namespace, "port-forward", "web", "18080:80"], stdout=subprocess.DEVNULL) as forward:
        try:
            assert eventually(lambda: fetch("127.0.0.1", 18080)) == "v1"
        finally:
            forward.kill()
    eventually(lambda: [line.split()[0] for line in k("top", "pods", "--no-headers").splitlines()] == ["far", "web"])
    assert "unknown" not in k("top", "nodes")
    assert "Started" in k("events", "--for=pod/far")


def test_a_rollout_and_a_drain_fail_no_request_on_any_node(k, cluster):
    k.apply(spread("lab/naive:v1"))
    _, port = expose(k, "web", 8080)
    k.rolled_out("deployment/web")
    assert homes(k) == ["a", "b", "c"]
    k("create", "poddisruptionbudget", "web", "--selector=app=web", "--min-available=2")
    with ExitStack() as stack:
        loads = [stack.enter_context(Traffic(node.address, port, path, clients=2, timeout=10))
                 for node in cluster.nodes.values() for path in ("/", "/cgi-bin/slow?0.2")]
        for version in ("v2", "v3"):
            k("set", "image", "deployment/web", f"app=lab/naive:{version}")
            k.rolled_out("deployment/web")
        for name in "ba":
            stack.callback(k, "uncordon", name)
            k("drain", name, "--pod-selector=app=web", "--force", "--timeout=60s")
            eventually(lambda name=name: has_moved_from(k, name))
    assert [dict(load.failures) for load in loads] == [{}] * 6
    assert all(load.answers["v3"] for load in loads)


def test_a_leaving_pod_waits_for_a_silent_node_and_no_longer(k, cluster):
    told = {"command": ["sh", "-c", "trap 'date +%s >/told; sleep 9999' TERM; httpd -p 8080 -h /; sleep 9999 & wait"]}
    start(k, pod("web", "b", container=told))
    expose(k, "web", 8080)
    cluster.c.programs[-1].pause()
    try:
        k("delete", "pod", "web", "--wait=false", "--grace-period=100")
        deleted = datetime.fromisoformat(k.get("pod", "web")["metadata"]["deletionTimestamp"]).timestamp() - 100
        assert eventually(lambda: int(k("exec", "web", "--", "cat", "/told") or 0)) >= deleted + 2
    finally:
        cluster.c.programs[-1].resume()
        k("delete", "pod", "web", "--force")


def test_the_proxy_and_an_ingress_move_keep_alive_clients_on_every_node(k, cluster):
    k.apply(spread("lab/web:v1"))
    cluster_ip, port = expose(k, "web", 80, appProtocol="http")
    k("create", "ingress", "web", "--rule=web.example/*=web:80")
    k.rolled_out("deployment/web")
    host = {"Host": "web.example"}
    eventually(lambda: all(fetch(node.address, 80, host) == "v1" for node in cluster.nodes.values()))
    start(k, pod("client", "c"))
    assert k("exec", "client", "--", "sh", "-c", "for n in $(seq 9); do timeout 2 wget -qO- web; done").split() == ["v1"] * 9
    assert cluster.b.run("curl", "-sm2", *[cluster_ip] * 9).stdout.split() == ["v1"] * 9
    with ExitStack() as stack:
        loads = [stack.enter_context(Traffic(node.address, each, clients=1, keep_alive=True, headers=host, timeout=10))
                 for node in cluster.nodes.values() for each in (port, 80)]
        k("set", "image", "deployment/web", "app=lab/web:v2")
        k.rolled_out("deployment/web")
        eventually(lambda: len(k.items("pods", "-l", "app=web")) == 3)
    assert [dict(load.failures) for load in loads] == [{}] * 6
    assert all(load.answers["v2"] for load in loads)


def test_a_cut_off_node_keeps_serving_through_its_restart_and_catches_up(k, cluster):
    start(k, pod("web", "b", "lab/naive:v1", {}), pod("doomed", "b"))
    _, port = expose(k, "web", 8080)
    eventually(lambda: fetch(cluster.b.address, port))
    assert (cluster.b.folder / "data/view.jsonl").stat().st_mode & 0o777 == 0o600
    cluster.b.cut_off(cluster.a)
    try:
        k("delete", "pod", "doomed", "--wait=false")
        k.apply(pod("later", "b"))
        with Traffic(cluster.b.address, port, clients=1, timeout=10) as load:
            log = cluster.restart(cluster.b).log
            eventually(lambda: log.read_text().count("This machine is the node b") == 2)
        assert load.answers and not load.failures
        # Only an agent that knows the pod, and has its token, can start the container again.
        cluster.b.run("sh", "-c", "kill $(grep -lz 'HOSTNAME=web$' /proc/[0-9]*/environ | cut -d/ -f3)")
        time.sleep(0.5)
        eventually(lambda: fetch(cluster.b.address, port))
    finally:
        cluster.b.reconnect()
    eventually(lambda: {each["metadata"]["name"]: is_ready(each) for each in k.items("pods")} == {"later": True, "web": True})
    eventually(lambda: k.get("pod", "web")["status"]["containerStatuses"][0]["restartCount"] == 1)


def test_bad_input_gets_one_line_and_changes_nothing(k, cluster):
    stranger = cluster.machines.add("stranger")
    expired = cluster.invite("--ttl=1s").stdout.split()[-1]
    prefix, pin, expiry, signature = cluster.token.split(".")

    def refusal(token, *flags, url=cluster.url):
        done = stranger.run(MUSTER, "join", url, "--token", token, f"--data-dir={stranger.folder}/data", *flags)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
        assert not (stranger.folder / "data").exists()
        assert len(k.items("nodes")) == 3
        return done.stderr

    assert "not a token" in refusal("secret")
    assert "token is wrong" in refusal(f"{prefix}.{pin}.{int(expiry) + 1}.{signature}")
    assert "CA is not the one" in refusal(f"{prefix}.{'A' * len(pin)}.{expiry}.{signature}")
    assert "Connection refused" in refusal(cluster.token, url=f"https://{cluster.b.address}:1")
    assert all("already joined" in refusal(cluster.token, f"--node-name={name}") for name in "ab")
    assert "cannot give itself" in refusal(cluster.token, "--node-label=node-restriction.kubernetes.io/safe=true")
    eventually(lambda: time.time() > int(expired.split(".")[2]) + 1)
    assert "token expired" in refusal(expired)
    stranger.run("ip", "route", "add", "10.245.3.0/24", "dev", "eth0")
    assert "10.245.3.0/24, inside the cluster's range" in refusal(cluster.token)

    stranger.start("alone", MUSTER, "up", "--no-node", f"--data-dir={stranger.folder}/alone")
    eventually(lambda: "--listen 0.0.0.0:6443" in stranger.run(MUSTER, "token", f"--data-dir={stranger.folder}/alone").stderr)


class Link:
    """Speaks to the server with a node's own certificate, as its `muster join` does."""

    def __init__(self, cluster, node):
        identity = json.loads((node.folder / "data/node.json").read_text())
        self.pem = node.folder / "identity.pem"
        self.pem.write_text(identity["certificate"] + identity["key"])
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.load_cert_chain(self.pem)
        context.set_alpn_protocols(["muster-node/1"])
        self.file = context.wrap_socket(socket.create_connection((cluster.a.address, 6443), timeout=10)).makefile("rwb")
        self.send({"Follow": {"key": identity["publicKey"]}})
        self.welcome = self.receive()

    def send(self, message):
        data = json.dumps(message).encode()
        self.file.write(struct.pack("!I", len(data)) + data)
        self.file.flush()

    def receive(self):
        return json.loads(self.file.read(struct.unpack("!I", self.file.read(4))[0]))

    def until(self, kind):
        messages = [self.receive()]
        while kind not in messages[-1]:
            messages.append(self.receive())
        return messages

    def code(self, request):
        self.send({"Request": [1, request]})
        return self.until("Answer")[-1]["Answer"][1].get("Err", {"code": 200})["code"]


def test_a_node_has_only_its_own_pods_rights_until_it_is_deleted(k, cluster):
    d = cluster.machines.add("d")
    joined = d.start("muster", MUSTER, "join", cluster.url, "--token", cluster.token, *cluster.flags(d))
    for name in ("own", "other"):
        k("create", "secret", "generic", name, f"--from-literal=key={name}")
    reads = {name: SLEEP | {"envFrom": [{"secretRef": {"name": name}}], "args": [f"private-{name}"]} for name in ("own", "other")}
    start(k, pod("own", "d", container=reads["own"]), pod("other", "b", container=reads["other"]))
    joined.kill()

    link = Link(cluster, d)
    items = [message["Item"] for message in link.until("Commit")[:-1]]
    assert [item["name"]["name"] for item in items if item["name"]["resource"] == "secrets"] == ["own"]
    assert "private-own" in json.dumps(items) and "private-other" not in json.dumps(items)

    def target(kind, name):
        meta = k.get(kind, name)["metadata"]
        found = {"name": {"resource": kind, "namespace": meta.get("namespace", ""), "name": name}, "uid": meta["uid"]}
        return found, int(meta["resourceVersion"])

    def edit(kind, name, change):
        return link.code({"Edit": dict(zip(("target", "version"), target(kind, name)), edit=change)})

    label = {"Patch": {"metadata": {"labels": {"rack": "1"}}}}
    assert [edit("nodes", name, label) for name in "db"] == [200, 403]
    assert edit("pods", "other", {"Status": {"phase": "Failed"}}) == edit("secrets", "own", label) == 403
    assert [link.code({"Token": {"pod": target("pods", name)[0], "audiences": [], "lifetime_seconds": 600}}) for name in ("own", "other")] == [200, 403]
    assert json.loads(d.run("curl", "-sk", "--cert", str(link.pem), f"{cluster.url}/api").stdout)["code"] == 401

    joined = cluster.restart(d)
    eventually(lambda: k("exec", "own", "--", "true") == "")
    k("delete", "node", "d")
    assert joined.process.wait(30) == 1
    assert "node d was deleted" in joined.log.read_text()
    assert "sleep" not in d.run("sh", "-c", "cat /proc/[0-9]*/cmdline | grep -a '[9]999'").stdout
    assert "muster" not in d.run("ip", "link").stdout
    eventually(lambda: cluster.b.run("ip", "route").stdout.count("muster-vxlan") == 2)


def test_down_stops_a_joined_node_and_join_brings_it_back(k, cluster):
    start(k, pod("web", "c", "lab/web:v1", {}))
    _, port = expose(k, "web", 80)
    done = cluster.c.run(MUSTER, "down", f"--data-dir={cluster.c.folder}/data")
    assert "`muster join` brings" in done.stdout, done.stderr
    assert "muster" not in cluster.c.run("sh", "-c", "ip link; nft list tables").stdout
    assert not (cluster.c.folder / "data/state.db").exists()
    cluster.restart(cluster.c)
    assert eventually(lambda: fetch(cluster.b.address, port)) == "v1"


def test_the_replicas_of_a_killed_node_come_back_on_the_others(k, cluster):
    brief = [{"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}]
    k.apply(spread("lab/web:v1", tolerations=brief))
    _, port = expose(k, "web", 80)
    eventually(lambda: homes(k) == ["a", "b", "c"])
    cluster.c.kill()
    eventually(lambda: has_moved_from(k, "c"), 90)
    consistently(lambda: fetch(cluster.a.address, port) == fetch(cluster.b.address, port) == "v1", 1)

    cluster.c.boot()
    cluster.restart(cluster.c)
    eventually(lambda: is_ready(k.get("node", "c")) and len(k.items("pods")) == 3)
    assert eventually(lambda: fetch(cluster.c.address, port)) == "v1"
