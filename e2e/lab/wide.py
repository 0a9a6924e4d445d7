"""The wider benchmarks: large objects, many watchers, other workloads, and the node's own work."""

import json
import os
import random
import selectors
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import images
from harness import Kubectl, eventually, workload
from kube import Client, watch
from measuring import DEPLOYMENTS, add_nodes, deploy, median_of, timed

kubectl = Kubectl("default")
CORE = "/api/v1/namespaces/default"


def until(path: str, holds: Callable[[str, dict], object]) -> None:
    while not any(kind != "ERROR" and holds(kind, item) for kind, item in watch(path)):
        pass


def create_all(path: str, bodies: list[dict]) -> None:
    def create(share: list[dict]) -> None:
        client = Client()
        for body in share:
            client.must("POST", path, body)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, [bodies[n::8] for n in range(8)]))


def large_deployment(client: Client) -> None:
    def manifest(run: int) -> dict:
        env = [{"name": f"SETTING_{n}", "value": f"{run if n == 0 else n}"} for n in range(50)]
        return workload(replicas=0, paused=True, pod={"containers": [{"name": f"c{n}", "image": "app", "env": env} for n in range(20)]})

    path = f"{DEPLOYMENTS}/web"
    median_of("apply 1000-variable deployment", 21,
              lambda run: client.must("PATCH", f"{path}?fieldManager=bench", manifest(run), "application/apply-patch+yaml"))
    median_of("patch 1000-variable deployment", 21,
              lambda run: client.patch(path, {"spec": {"template": {"spec": {"containers": [{"name": "c7", "image": f"app:{run}"}]}}}}))


def large_definition(client: Client) -> None:
    field = {"type": "string", "maxLength": 100, "description": "One of the many settings of a widget. " * 5}
    parts = {f"part{n}": {"type": "object", "properties": {f"field{m}": field for m in range(40)}} for n in range(100)}
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": parts}}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}]
    widget = {"apiVersion": "example.com/v1", "metadata": {"generateName": "w-"},
              "spec": {f"part{n}": {f"field{m}": "value" for m in range(20)} for n in range(20)}}

    def define(run: int) -> None:
        spec = {"group": "example.com", "scope": "Namespaced", "names": {"kind": f"Widget{run}", "plural": f"w{run}s"}, "versions": versions}
        client.must("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {"metadata": {"name": f"w{run}s.example.com"}, "spec": spec})
        while client.raw("GET", f"/apis/example.com/v1/namespaces/default/w{run}s")[0] != 200:
            time.sleep(0.002)

    median_of("1 MB definition served", 5, define)
    median_of("create its 400-field object", 51,
              lambda _: client.must("POST", "/apis/example.com/v1/namespaces/default/w0s", widget | {"kind": "Widget0"}))


def many_watchers(client: Client, watchers: int = 1000, changes: int = 100) -> None:
    version = client.must("POST", f"{CORE}/configmaps", {"metadata": {"name": "followed"}})["metadata"]["resourceVersion"]
    ready, clients = selectors.DefaultSelector(), [Client() for _ in range(watchers)]
    for watcher in clients:
        watcher.connection.request("GET", f"{CORE}/configmaps?watch=true&resourceVersion={version}", headers=watcher.headers)
        stream = watcher.connection.sock
        stream.recv(4096)
        stream.setblocking(False)
        ready.register(stream, selectors.EVENT_READ, bytearray())
    with timed(f"{changes} changes to {watchers} watchers"):
        for n in range(changes):
            client.patch(f"{CORE}/configmaps/followed", {"data": {"n": str(n)}})
        while ready.get_map():
            for key, _ in ready.select(60):
                assert isinstance(key.fileobj, ssl.SSLSocket)
                try:
                    while chunk := key.fileobj.recv(1 << 16):
                        key.data.extend(chunk)
                except ssl.SSLWantReadError:
                    if key.data.count(b'"MODIFIED"') == changes:
                        ready.unregister(key.fileobj)
    for watcher in clients:
        watcher.connection.close()


def full_namespace(client: Client, count: int = 5000) -> None:
    client.must("POST", "/api/v1/namespaces", {"metadata": {"name": "doomed"}})
    for resource in ("configmaps", "secrets"):
        create_all(f"/api/v1/namespaces/doomed/{resource}", [{"metadata": {"name": f"n{n}"}} for n in range(count // 2)])
    with timed(f"delete namespace of {count}"):
        version = client.must("DELETE", "/api/v1/namespaces/doomed")["metadata"]["resourceVersion"]
        until(f"/api/v1/namespaces?resourceVersion={version}", lambda kind, _: kind == "DELETED")


def objects() -> None:
    for measure in (large_deployment, large_definition, many_watchers, full_namespace):
        measure(Client(timeout=600))


def workloads(pods: int = 3000) -> None:
    client = Client(timeout=600)
    add_nodes(client, pods // 20)

    def stateful(change: dict) -> None:
        def done(_: str, item: dict) -> bool:
            status = item["status"]
            counts = {status.get(key) for key in ("updatedReplicas", "availableReplicas")}
            return status.get("observedGeneration") == change["metadata"]["generation"] and counts == {50}

        until(sets, done)

    sets = "/apis/apps/v1/namespaces/default/statefulsets"
    stateful(client.must("POST", sets, workload("StatefulSet", fake=True, replicas=50)))
    with timed("statefulset of 50 rolled"):
        stateful(client.patch(f"{sets}/web", {"spec": {"template": {"spec": {"containers": [{"name": "app", "image": "lab/web:v2"}]}}}}))

    jobs = "/apis/batch/v1/namespaces/default/jobs"
    template = workload(fake=True, image="lab/web:done", labels={"app": "job"}, pod={"restartPolicy": "Never"})["spec"]["template"]
    with timed("job of 1000 pods"):
        client.must("POST", jobs, {"metadata": {"name": "many"}, "spec": {"completions": 1000, "parallelism": 100, "template": template}})
        until(jobs, lambda _, job: job["status"].get("completionTime"))

    deploy(client, {f"app-{n}" for n in range((pods - 1050) // 50)}, replicas=50, fake=True)
    time.sleep(3)

    def paged(_: int) -> None:
        token = ""
        while True:
            body = client.raw("GET", f"/api/v1/pods?limit=500&continue={quote(token)}")[1]
            # Decoding the items would take Python longer than either server takes to send them.
            start = body.find(b'"continue":"', 0, 300)
            if start < 0 or not (token := body[start + 12:body.index(b'"', start + 12)].decode()):
                return

    client = Client()
    median_of(f"kubectl get {pods} pods", 5, lambda _: kubectl("get", "pods", "-A"))
    median_of("list 50 of them by label", 21, lambda n: client.raw("GET", f"/api/v1/pods?labelSelector=app%3Dapp-{n}"))
    median_of("list them in pages", 5, paged)


def helm_install(folder: Path) -> None:
    (folder / "templates").mkdir()
    (folder / "Chart.yaml").write_text("{apiVersion: v2, name: site, version: 0.1.0}")
    for n in range(5):
        name = f"{{{{ .Release.Name }}}}-{n}"
        service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"selector": {"app": name}, "ports": [{"port": 80}]}}
        (folder / f"templates/{n}.yaml").write_text(f"{json.dumps(workload(name=name, replicas=2))}\n---\n{json.dumps(service)}")
    median_of("helm install --wait, 10 pods", 3,
              lambda run: subprocess.run(["helm", "install", f"site{run}", folder, "--wait"], check=True, capture_output=True))


def endpoint_change(client: Client, count: int = 2000) -> None:
    def service(name: str, app: str) -> dict:
        return {"metadata": {"name": name}, "spec": {"selector": {"app": app}, "ports": [{"port": 80}]}}

    create_all(f"{CORE}/services", [service(f"s{n}", "v1") for n in range(count)])
    address = client.must("POST", f"{CORE}/services", service("moving", "v1"))["spec"]["clusterIP"]

    def answers(version: str) -> bool:
        try:
            with socket.create_connection((address, 80), timeout=0.2) as connection:
                connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
                return connection.recv(4096).endswith(f"{version}\n".encode())
        except OSError:
            return False

    def move(run: int) -> None:
        client.patch(f"{CORE}/services/moving", {"spec": {"selector": {"app": (version := f"v{2 - run % 2}")}}})
        while not answers(version):
            time.sleep(0.001)

    eventually(lambda: answers("v1"), 120)
    time.sleep(5)
    median_of(f"endpoint change among {count}", 9, move)


def first_pull(client: Client) -> None:
    home = Path(os.environ["LAB_HOME"])
    if not (home / "archives/lab-large-1.tar").exists():
        # Four layers of 500 files of 100 kB, which compress to about 60%.
        chance = random.Random(1)
        layers = [images.layer({f"data/{n}/{m}": chance.randbytes(50_000).hex().encode() for m in range(500)}) for n in range(4)]
        images.publish(home, "lab/large:1", [images.busybox_layer(), *layers], ["sleep", "infinity"])
    with timed("first pull of 200 MB"):
        deploy(client, {"large"}, image="lab/large:1", replicas=1)


def streams(client: Client, folder: Path) -> None:
    script = "yes 'a line of a log, which is about as long as they usually are' | head -c 5000000; echo end; exec sleep 999"
    deploy(client, {"talker"}, image="busybox:1.36", replicas=1, container={"command": ["sh", "-c", script]})
    pod = kubectl.pods("app=talker")[0]["metadata"]["name"]
    eventually(lambda: "end" in kubectl("logs", pod, "--tail=1"))
    median_of("kubectl logs, 5 MB", 5, lambda _: kubectl("logs", pod))
    (folder / "file").write_bytes(random.Random(1).randbytes(100_000_000))
    median_of("kubectl cp in, 100 MB", 3, lambda _: kubectl("cp", f"{folder}/file", f"{pod}:/tmp/file"))
    median_of("kubectl cp out, 100 MB", 3, lambda _: kubectl("cp", f"{pod}:/tmp/file", f"{folder}/back", "--retries=5"))
    assert (folder / "back").read_bytes() == (folder / "file").read_bytes()


def node() -> None:
    client = Client(timeout=600)
    for version in ("v1", "v2"):
        deploy(client, {version}, image=f"lab/web:{version}", replicas=1)
    first_pull(client)
    with tempfile.TemporaryDirectory(dir=os.environ["LAB_DIR"]) as chart, tempfile.TemporaryDirectory(dir=os.environ["LAB_DIR"]) as files:
        helm_install(Path(chart))
        streams(Client(), Path(files))
    endpoint_change(Client())
