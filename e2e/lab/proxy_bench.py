"""Compares muster's proxy with nginx as a reverse proxy, on the same cores and pod, and prints medians.

Usage: run muster python3 e2e/lab/proxy_bench.py [ROUNDS [SECONDS [CONNECTIONS [BODY_BYTES]]]]

A Service port is reached through the kernel's address translation, so its rival is nginx behind a node port.
"""

import os
import random
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import wrk
from harness import NODE_IP, Kubectl, eventually, expose, fetch, workload

NGINX_PORT = 8070
# It adds the same two headers as an Ingress does.
NGINX = """
daemon off; worker_processes %(cores)d; pid /run/proxy-bench.pid; error_log stderr;
events { worker_connections 16384; }
http {
  access_log off; keepalive_requests 100000000;
  upstream pod { server %(pod)s:80; keepalive 4096; keepalive_requests 100000000; }
  server {
    listen %(port)d reuseport;
    location / {
      proxy_pass http://pod; proxy_http_version 1.1;
      proxy_set_header Connection ""; proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme;
    }
  }
}
"""
RIVALS = {"Ingress": "nginx", "Service port": "nginx behind a node port"}


class Round(NamedTuple):
    per_second: float
    p99_ms: float
    cpu_us_per_request: float


def cpu_seconds(threads: list[Path]) -> float:
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def measure(port: int, threads: list[Path], seconds: int, connections: int) -> Round:
    before = cpu_seconds(threads)
    seen = wrk.summary(wrk.start(f"http://{NODE_IP}:{port}/", connections, seconds))
    assert not seen.failures, f"port {port}: {seen}"
    return Round(seen.per_second, seen.p99_ms, (cpu_seconds(threads) - before) / seen.requests * 1e6)


def start_pod(k: Kubectl, body_bytes: int) -> str:
    serve_file = f"""head -c {body_bytes} /dev/zero | tr '\\0' x >/tmp/index.html
        sed -i 's|return 200 "[^"]*";|root /tmp; sendfile on; tcp_nopush on;|' /etc/nginx/nginx.conf; exec nginx"""
    k.apply(workload(container={"command": ["sh", "-c", serve_file]} if body_bytes else {}))
    k.rolled_out("deployment/web")
    return k.pods()[0]["status"]["podIP"]


def expose_nginx(k: Kubectl) -> int:
    k.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "nginx"}, "spec": {"type": "NodePort", "ports": [{"port": 80}]}},
            {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
             "metadata": {"name": "nginx", "labels": {"kubernetes.io/service-name": "nginx"}},
             "ports": [{"port": NGINX_PORT}], "endpoints": [{"addresses": [NODE_IP]}]})
    return k.get("service", "nginx")["spec"]["ports"][0]["nodePort"]


def report(rounds: list[dict[str, Round]]) -> None:
    print(f"{'through':26}{'requests/s':>12}{'p99 ms':>9}{'cpu µs':>9}")
    for name in sorted(rounds[0]):
        per_second, p99, cpu = map(statistics.median, zip(*(each[name] for each in rounds)))
        print(f"{name:26}{per_second:12.0f}{p99:9.2f}{cpu:9.1f}")
    for ours, theirs in RIVALS.items():
        ratios = [each[ours].per_second / each[theirs].per_second for each in rounds]
        doubt = 2 * statistics.stdev(ratios) / len(ratios) ** 0.5
        print(f"{ours}: {statistics.geometric_mean(ratios):.1%} ± {doubt:.1%} of the throughput of {theirs}")


def main(rounds: int = 60, seconds: int = 1, connections: int = 64, body_bytes: int = 0) -> None:
    k = Kubectl("default")
    settings = {"cores": len(os.sched_getaffinity(0)), "pod": start_pod(k, body_bytes), "port": NGINX_PORT}
    _, node_port = expose(k, "web", 80, appProtocol="http")
    k("create", "ingress", "web", "--rule=/*=web:80")
    ports = {"nginx": NGINX_PORT, "nginx behind a node port": expose_nginx(k), "Ingress": 80, "Service port": node_port}
    Path("/run/proxy-bench.conf").write_text(NGINX % settings)
    with subprocess.Popen(["nginx", "-c", "/run/proxy-bench.conf", "-e", "stderr"]) as nginx:
        try:
            eventually(lambda: all(len(fetch(NODE_IP, port)) >= max(body_bytes, 1) for port in ports.values()))
            theirs = [Path("/proc", pid) for pid in Path(f"/proc/{nginx.pid}/task/{nginx.pid}/children").read_text().split()]
            ours = [name.parent for name in Path("/proc").glob("[0-9]*/task/*/comm") if name.read_text() == "proxy\n"]
            # A machine's speed drifts by more than the proxies differ, so they take short turns in changing order.
            order = random.Random(1)
            report([{name: measure(ports[name], ours if name in RIVALS else theirs, seconds, connections) for name in order.sample(sorted(ports), len(ports))}
                    for _ in range(rounds)])
        finally:
            nginx.terminate()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
