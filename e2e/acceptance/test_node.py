"""What the node does beyond test_pods.py: rarer settings, evictions and local volumes."""

import os
import socket

import pytest
from harness import NODE_IP, ON_REFERENCE, consistently, eventually, fetch, is_ready, muster_only
from test_pods import ECHO_NAME, IDLE, app, claim, ended, output_of, pod, reasons, row, sh, shell, soon, start, status


def test_a_failed_container_can_take_its_message_from_the_log(k):
    k.apply(pod(shell("seq 100; exit 1", terminationMessagePolicy="FallbackToLogsOnError"), restartPolicy="Never"))
    ended(k)
    assert app(k)["state"]["terminated"]["message"].split() == [str(number) for number in range(21, 101)]


def test_a_missing_command_is_a_start_error(k):
    k.apply(pod({"name": "app", "image": "busybox:1.36", "command": ["nope"]}, restartPolicy="Never"))
    terminated = ended(k)["containerStatuses"][0]["state"]["terminated"]
    assert (terminated["reason"], terminated["exitCode"]) == ("StartError", 128) and "nope" in terminated["message"]


def test_logs_say_why_there_are_none(k):
    k.apply(pod(shell(IDLE, envFrom=[{"configMapRef": {"name": "late"}}])), pod(shell(IDLE, image="UP/per::"), name="odd"))
    soon(lambda: row(k) == ["0/1", "CreateContainerConfigError"] and row(k, "odd") == ["0/1", "InvalidImageName"])
    assert "is waiting to start: CreateContainerConfigError" in k.refused("logs", "p")
    k("create", "configmap", "late")
    soon(lambda: is_ready(k.get("pod", "p")))
    assert 'previous terminated container "app" in pod "p" not found' in k.refused("logs", "p", "--previous")


def test_the_stop_signal_is_the_images(k):
    script = "trap 'exit 42' USR1; echo up; sleep 999 & wait"
    k.apply(pod(shell(script, image="lab/settings:1"), activeDeadlineSeconds=5, terminationGracePeriodSeconds=30))
    assert ended(k)["reason"] == "DeadlineExceeded"
    assert app(k)["state"]["terminated"]["exitCode"] == 42


def test_a_new_image_restarts_the_container_at_the_same_address(k):
    start(k, pod({"name": "app", "image": "lab/web:v1"}))
    address = status(k)["podIP"]
    k("set", "image", "pod/p", "app=lab/web:v2")
    soon(lambda: fetch(address, 80) == "v2" and app(k)["restartCount"] == 1)


def test_a_debug_container_sees_the_processes_of_its_target(k):
    start(k, pod(shell(IDLE)))
    k("debug", "p", "--image=busybox:1.36", "--target=app", "--container=debug", "--profile=general", "--", "ps")
    soon(lambda: "sleep 999" in k("logs", "p", "-c", "debug"))
    assert is_ready(k.get("pod", "p"))


def test_the_downward_api_follows_labels_and_expands_sub_paths(k):
    labels = {"downwardAPI": {"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]}}
    own = shell(IDLE, env=[{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
                volumeMounts=[{"name": "desk", "mountPath": "/own", "subPathExpr": "$(POD)"}])
    start(k, pod(own, mounts={"info": labels, "desk": {"emptyDir": {}}}, labels={"a": "1"}))
    assert sh(k, "touch /own/file; ls /desk/p") == "file"
    k("label", "pod", "p", "b=2")
    eventually(lambda: sh(k, "cat /info/labels") == 'a="1"\nb="2"', 120)


def test_host_name_subdomain_and_aliases(k):
    names = {"hostname": "h", "subdomain": "d", "hostAliases": [{"ip": "192.0.2.1", "hostnames": ["alias"]}]}
    lines = output_of(k, pod(shell("hostname; cat /etc/hostname; tail -n 9 /etc/hosts"), **names))
    assert lines[:2] == ["h", "h"] and lines[-1].split() == ["192.0.2.1", "alias"]
    domain = "" if ON_REFERENCE else "cluster.local"  # the reference here has no cluster DNS
    assert [f"h.d.{k.namespace}.svc.{domain}", "h"] in [line.split()[1:] for line in lines]


def test_a_pod_on_the_hosts_network_has_its_address_and_holds_its_port(k):
    with socket.create_server(("", 0)) as free:
        port = free.getsockname()[1]

    def server(name):
        container = shell(ECHO_NAME.replace("8080", str(port)), ports=[{"containerPort": port}],
                          readinessProbe={"httpGet": {"port": port}, "periodSeconds": 1})
        return pod(container, name=name, hostNetwork=True, nodeName="lab")

    start(k, server("p"))
    assert (status(k)["podIP"], fetch(NODE_IP, port)) == (NODE_IP, "lab")
    k.apply(server("second"))
    assert ended(k, "second")["reason"] == "NodePorts"


@pytest.mark.parametrize(("spec", "reason"), [
    ({"securityContext": {"sysctls": [{"name": "kernel.msgmax", "value": "1"}]}}, "SysctlForbidden"),
    ({"nodeName": "lab", "nodeSelector": {"no": "such"}}, "NodeAffinity"),
    pytest.param({"hostUsers": False}, "UnsupportedSetting", marks=muster_only),
])
def test_a_pod_that_the_node_cannot_run_fails_and_says_why(k, spec, reason):
    k.apply(pod(shell(IDLE), **spec))
    end = ended(k)
    assert (end["phase"], end["reason"]) == ("Failed", reason) and reason in reasons(k)
    k("delete", "pod", "p", "--timeout=30s")


def test_a_pod_that_overfills_its_emptydir_is_evicted(k):
    def writer(name, mebibytes):
        script = f"dd if=/dev/zero of=/desk/file bs=1M count={mebibytes}; {IDLE}"
        return pod(shell(script), name=name, mounts={"desk": {"emptyDir": {"sizeLimit": "2Mi"}}})

    k.apply(writer("p", 4), writer("modest", 1))
    end = eventually(lambda: (now := status(k))["phase"] == "Failed" and now, 150)
    assert (end["reason"], end["message"].strip()) == ("Evicted", 'Usage of EmptyDir volume "desk" exceeds the limit "2Mi".')
    assert is_ready(k.get("pod", "modest"))


def test_an_https_probe_takes_any_certificate(k):
    def prober(name, scheme):
        get = {"scheme": scheme, "host": "10.96.0.1", "port": 443, "path": "/readyz"}
        return pod(shell(IDLE, readinessProbe={"httpGet": get, "periodSeconds": 1, "timeoutSeconds": 5}), name=name)

    k.apply(prober("plain", "HTTP"))
    start(k, prober("p", "HTTPS"))
    soon(lambda: "Unhealthy" in reasons(k, "plain"))


@muster_only
def test_a_container_that_keeps_crashing_is_not_ready_between_crashes(k):
    k.apply(pod(shell("sleep 0.3; exit 1")))
    soon(lambda: app(k)["restartCount"] >= 1)
    consistently(lambda: not is_ready(k.get("pod", "p")), 12)
    assert app(k)["restartCount"] >= 2


@muster_only
def test_a_provisioned_folder_takes_any_user_and_goes_with_its_claim(k):
    identity = {"runAsUser": 1000, "fsGroup": 3000}
    writer = pod(shell("touch /data/file; stat -c %u:%g /data/file"), mounts=claim(k, "ReadWriteOnce"), securityContext=identity)
    assert output_of(k, writer) == ["1000:3000"]
    volume = k.get("pvc", "data")["spec"]["volumeName"]
    folder = k.get("pv", volume)["spec"]["hostPath"]["path"]
    assert os.listdir(folder) == ["file"]
    k("delete", "pod/p", "pvc/data")
    soon(lambda: "NotFound" in k.refused("get", "pv", volume))
    assert not os.path.exists(folder)
