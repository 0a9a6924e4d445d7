"""RolloutPolicies with helm, checks and restarts, and the commands that follow and explain a rollout."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import pytest
from harness import NODE_IP, consistently, eventually, expose, muster, muster_only, workload
from test_delivery import promote, reaches, resource, sample, under_policy
from test_node_restarts import Up
from traffic import Traffic

APPROVAL = {"steps": [{"replicas": 1, "weight": 10}, {"pause": {}}]}
EXAMPLES = Path(__file__).parents[2] / "examples"
# With a bare name, containerd goes on from the mirror to Docker Hub, and reports that instead.
ABSENT = "127.0.0.1:5000/lab/web:absent"


def status(k):
    return k.get("rolloutpolicy", "web")["status"]


def why(k, name):
    done = muster("why", name, "-n", k.namespace)
    assert done.returncode == 0, done.stderr
    return done.stdout


def start(*command):
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def watch(k, name):
    return start(os.environ["MUSTER"], "watch", name, "-n", k.namespace, "--timeout=40s")


def test_why_names_the_cause_and_the_fix(k):
    def shell(script, **container):
        return {"image": "busybox:1.36", "container": {"command": ["sh", "-c", script], **container}, "pod": {"terminationGracePeriodSeconds": 0}}

    probe = {"exec": {"command": ["sh", "-c", r"printf 'no \033[2Jdatabase'; exit 1"]}, "periodSeconds": 1}
    volume = {"container": {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}, "pod": {"volumes": [{"name": "v", "secret": {"secretName": "keys"}}]}}
    cases = [
        (workload(name="image", image=ABSENT), "lab/web:absent of container app was not found"),
        (workload("StatefulSet", "probe", **shell("sleep 100", readinessProbe=probe)), "database"),
        (workload("DaemonSet", "crash", **shell("exit 7")), "exits with code 7"),
        (workload(name="config", container={"envFrom": [{"configMapRef": {"name": "settings"}}]}), "Create the ConfigMap"),
        (workload(name="volume", **volume), "Create the Secret"),
        (workload(name="large", container={"resources": {"requests": {"cpu": "999"}}}), "Insufficient cpu"),
        (workload(name="paused", paused=True), "rollout resume deployment/paused"),
        (workload(name="fine"), "Nothing holds up"),
    ]
    k.apply(*[manifest for manifest, _ in cases])
    for manifest, expected in cases:
        name = f"{manifest['kind']}/{manifest['metadata']['name']}"

        def explained():
            said = why(k, name)
            assert expected in said and "\033" not in said, said
            return True

        eventually(explained)
    k("create", "quota", "few", "--hard=pods=1")
    eventually(lambda: k.get("quota", "few")["status"]["used"])
    k.apply(workload(name="refused"))
    eventually(lambda: "Raise the ResourceQuota" in why(k, "refused"))
    for name, complaint in {"deployment/absent": "there is no", "pod/a": "has no rollout"}.items():
        done = muster("why", name, "-n", k.namespace)
        assert done.returncode == 1 and complaint in done.stderr


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
def test_watch_follows_a_rollout_to_its_end(k, kind):
    k.apply(workload(kind))
    k.rolled_out(f"{kind}/web")
    k("set", "image", f"{kind}/web", "app=lab/web:v2")
    watcher = watch(k, f"{kind}/web")
    lines, errors = watcher.communicate()
    assert watcher.returncode == 0, errors
    assert "Complete | revision 2 (lab/web:v2): 1 ready, 100% of traffic" in lines.splitlines()[-1] and "\033" not in lines


def test_watch_fails_with_the_rollout(k):
    k.apply(workload(image=ABSENT, progressDeadlineSeconds=2))
    watcher = watch(k, "deployment/web")
    lines, errors = watcher.communicate()
    assert watcher.returncode == 1 and "the rollout failed" in errors and "Failed" in lines


@muster_only
def test_watch_why_and_abort_of_a_canary(k):
    port = under_policy(k, canary=APPROVAL)
    assert "no release is under way" in muster("promote", "web", "-n", k.namespace).stderr
    k("set", "image", "deployment/web", "app=lab/web:v2")
    watcher = watch(k, "deployment/web")
    with Traffic(NODE_IP, port) as seen:
        assert any("Paused, step 2/3 | revision 2 (lab/web:v2): 1 ready, 10% of traffic, 0.0% errors" in line for line in watcher.stdout)
        assert "muster promote deployment/web" in why(k, "web")
        assert muster("abort", "deployment/web", "-n", k.namespace).returncode == 0
        assert sample(port, 30) == {"v1": 30}
        assert "a user aborted it" in watcher.communicate()[1] and watcher.returncode == 1
        eventually(lambda: len(k.items("pods")) == 4)
    assert not seen.failures
    assert "Aborted" in k("get", "rolloutpolicy") and "muster promote" in k("explain", "rolloutpolicy.spec.canary.steps")


@muster_only
def test_helm_waits_for_the_release_and_fails_with_it(k, tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("apiVersion: v2\nname: web\nversion: 1.0.0\n")
    policy = resource("muster.dev/v1alpha1", "RolloutPolicy", deployment="web", service="web", blueGreen={"keepOldSeconds": 600}, abortIf={"restartsAbove": 0})
    service = resource("v1", "Service", selector={"app": "web"}, ports=[{"port": 80}])
    for manifest in workload(image="lab/web:{{ .Values.tag }}"), service, policy:
        (tmp_path / "templates" / f"{manifest['kind']}.yaml").write_text(json.dumps(manifest))

    def upgrade(tag):
        return start("helm", "upgrade", "--install", "web", tmp_path, "-n", k.namespace, "--wait", "--timeout=40s", f"--set=tag={tag}")

    assert upgrade("v1").wait() == 0
    helm = upgrade("v2")
    reaches(k, "Paused")
    consistently(lambda: helm.poll() is None, 1)
    promote(k)
    assert helm.wait() == 0 and status(k)["phase"] == "Healthy"
    helm = upgrade("crash")
    assert helm.wait(30) == 1 and status(k)["phase"] == "Aborted"
    assert upgrade("v2").wait() == 0


@muster_only
def test_a_job_tests_the_preview(k):
    preview, _ = expose(k, "preview", 80, labels={"app": "web"})
    check = {"name": "check", "image": "busybox:1.36", "command": ["sh", "-c", f"wget -qO- {preview} | grep v2"]}
    job = {"template": {"spec": {"restartPolicy": "Never", "containers": [check]}}}
    port = under_policy(k, canary={"previewService": "preview", "steps": [{"replicas": 1, "weight": 0}]}, abortIf={"jobFails": job})
    k("set", "image", "deployment/web", "app=lab/web:v2")
    k.rolled_out("deployment/web")
    k("set", "image", "deployment/web", "app=lab/web:v3")
    reaches(k, "Aborted")
    assert "Job web-check-" in status(k)["message"] and sample(port, 10) == {"v2": 10}


@muster_only
def test_the_examples_release(k):
    k("apply", "-f", str(EXAMPLES / "canary.yaml"), "-f", str(EXAMPLES / "blue-green.yaml"))
    k("wait", "rolloutpolicy", "--all", "--for=condition=Ready")
    for name in "shop", "blog":
        k("set", "image", f"deployment/{name}", "hello=localhost/muster-hello:v2")
        k("wait", f"rolloutpolicy/{name}", "--for=jsonpath={.status.phase}=Paused")
        assert muster("promote", name, "--full", "-n", k.namespace).returncode == 0
        k.rolled_out(f"deployment/{name}")


class Prometheus(BaseHTTPRequestHandler):
    values = ()
    query = None

    def do_GET(self):
        Prometheus.query = parse_qs(urlparse(self.path).query)["query"][0]
        result = [{"metric": {}, "value": [0, value]} for value in self.values]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"status": "success", "data": {"resultType": "vector", "result": result}}).encode())


@pytest.fixture
def prometheus():
    with HTTPServer(("127.0.0.1", 0), Prometheus) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@muster_only
def test_a_release_goes_on_after_a_restart_and_heeds_prometheus(k, prometheus):
    up = Up(Path(os.environ["LAB_DIR"], "data"))
    up.down()
    up.start()
    check = {"query": 'failures{hash="$NEW_HASH"} & more', "above": 1, "intervalSeconds": 1}
    port = under_policy(k, canary=APPROVAL, abortIf={"prometheus": check})
    k("set", "image", "deployment/web", "app=lab/web:v2")
    reaches(k, "Paused", weight=10)
    promote(k)
    eventually(lambda: "without --prometheus" in status(k)["message"])

    with Traffic(NODE_IP, port, keep_alive=True) as seen:
        up.kill()
        up.start("--prometheus", prometheus)
        eventually(lambda: "gave no value" in status(k)["message"])
        assert status(k)["weight"] == 10 and 0.08 < seen.answers["v2"] / seen.answers.total() < 0.12
        assert Prometheus.query == check["query"].replace("$NEW_HASH", status(k)["release"]["podTemplateHash"])
        Prometheus.values = ["0.5"]
        k.rolled_out("deployment/web")
        Prometheus.values = ["0.5", "3"]
        k("set", "image", "deployment/web", "app=lab/web:v3")
        reaches(k, "Aborted")
    assert not seen.failures and "gave 3.0, above 1" in status(k)["message"]
