"""Exec, attach, port-forward and proxy, over each protocol that clients use."""

import os
import pty
import re
import socket
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import kubernetes
import pytest
from harness import eventually, fetch
from kube import Client


@pytest.fixture(params=["websocket", "spdy"])
def protocol(request, monkeypatch):
    for switch in ("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", "KUBECTL_PORT_FORWARD_WEBSOCKETS"):
        monkeypatch.setenv(switch, str(request.param == "websocket").lower())


def start(k, image, *arguments):
    k("run", "box", f"--image={image}", *arguments)
    k("wait", "--for=condition=Ready", "pod/box", "--timeout=60s")


def shell(k):
    start(k, "busybox:1.36", "--", "sh", "-c", "trap exit TERM; sleep 600 & wait")


@contextmanager
def forwarded(k, port):
    with subprocess.Popen(["kubectl", "-n", k.namespace, "port-forward", "box", f":{port}"], stdout=subprocess.PIPE, text=True) as kubectl:
        try:
            yield int(re.search(r":(\d+) ->", kubectl.stdout.readline())[1])
        finally:
            kubectl.terminate()


def test_exec_echoes_megabytes_and_then_gives_the_exit_code(k, protocol):
    shell(k)
    text = os.urandom(4_000_000).hex()
    done = k.attempt("exec", "-i", "box", "--", "sh", "-c", "cat; echo oops >&2; exit 7", stdin=text)
    assert (done.returncode, done.stdout == text, done.stderr.split()[0]) == (7, True, "oops")
    assert "nonsense" in k.refused("exec", "box", "--", "nonsense")


def test_a_terminal_has_the_size_of_the_clients(k, protocol):
    shell(k)
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (31, 97))
    wait = 'until [ "$(stty size)" = "31 97" ]; do sleep 0.05; done'
    command = ["kubectl", "-n", k.namespace, "exec", "-it", "box", "--", "sh", "-c", wait]
    assert subprocess.run(command, stdin=theirs, stdout=theirs, stderr=theirs, timeout=30, check=False).returncode == 0


def test_attach_talks_to_the_running_program(k, protocol):
    start(k, "busybox:1.36", "--stdin", "--attach=false", "--restart=Never", "--", "sh", "-c", 'read name; echo "hello $name"; sleep 1')
    assert k("attach", "-i", "box", stdin="you\n") == "hello you\n"


def test_port_forward_carries_many_connections_at_once(k, protocol):
    start(k, "lab/web:v1")
    with forwarded(k, 80) as port, ThreadPoolExecutor(4) as pool:
        eventually(lambda: fetch("127.0.0.1", port))
        with socket.create_connection(("127.0.0.1", port)):
            assert set(pool.map(lambda _: fetch("127.0.0.1", port), range(40))) == {"v1"}


def test_the_python_client_runs_a_command_and_forwards_a_port(k):
    start(k, "lab/web:v1", "--port=80")
    eventually(lambda: k("get", "--raw", f"/api/v1/namespaces/{k.namespace}/pods/box/proxy/"))
    with kubernetes.config.new_client_from_config() as client:
        core = kubernetes.client.CoreV1Api(client)
        run = core.connect_get_namespaced_pod_exec
        assert kubernetes.stream.stream(run, "box", k.namespace, command=["sh", "-c", "echo hi"], stdout=True, stderr=True) == "hi\n"
        connection = kubernetes.stream.portforward(core.connect_get_namespaced_pod_portforward, "box", k.namespace, ports="80").socket(80)
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert b"".join(iter(lambda: connection.recv(4096), b"")).strip().endswith(b"v1")


def test_the_proxy_reaches_a_service_by_its_port(k):
    start(k, "lab/web:v1")
    k("create", "service", "clusterip", "empty", "--tcp=80")
    k("expose", "pod", "box", "--port=8000", "--target-port=80")
    services = f"/api/v1/namespaces/{k.namespace}/services"
    eventually(lambda: k("get", "--raw", f"{services}/box:8000/proxy/?a=b").strip() == "v1")
    assert Client().raw("GET", f"{services}/empty:80/proxy/")[0] == 503
