"""Compares muster's proxy with nginx as a reverse proxy, on the same cores and pod, and prints medians as JSON.

Usage: run muster python3 e2e/lab/proxy_bench.py [SECONDS [ROUNDS [CONNECTIONS]]]
"""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import wrk
from harness import NODE_IP, Kubectl, eventually, expose, fetch, workload

NGINX_PORT = 8070
# It adds the same two headers as an Ingress does.
NGINX = """
daemon off; worker_processes %(cores)d; pid /run/proxy-bench.pid; error_log stderr;
events { worker_connections 4096; }
http {
  access_log off; keepalive_requests 100000000;
  upstream pod { server %(pod)s:80; keepalive 256; keepalive_requests 100000000; }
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


def cpu_seconds(threads: list[Path]) -> float:
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def measure(port: int, threads: list[Path], seconds: int, connections: int) -> dict[str, float]:
    before = cpu_seconds(threads)
    seen = wrk.summary(wrk.start(f"http://{NODE_IP}:{port}/", connections, seconds))
    assert not seen.failures, f"port {port}: {seen}"
    spent = cpu_seconds(threads) - before
    return {"requests_per_second": seen.per_second, "p99_ms": seen.p99_ms, "cpu_us_per_request": spent / seen.requests * 1e6}


def main(seconds: int = 5, rounds: int = 5, connections: int = 64) -> None:
    k = Kubectl("default")
    k.apply(workload())
    k.rolled_out("deployment/web")
    _, node_port = expose(k, "web", 80, appProtocol="http")
    k("create", "ingress", "web", "--rule=/*=web:80")
    settings = {"cores": len(os.sched_getaffinity(0)), "pod": k.pods()[0]["status"]["podIP"], "port": NGINX_PORT}
    Path("/run/proxy-bench.conf").write_text(NGINX % settings)
    with subprocess.Popen(["nginx", "-c", "/run/proxy-bench.conf", "-e", "stderr"]) as nginx:
        try:
            eventually(lambda: all(fetch(NODE_IP, port) for port in (NGINX_PORT, node_port, 80)))
            children = Path(f"/proc/{nginx.pid}/task/{nginx.pid}/children").read_text().split()
            ours = [name.parent for name in Path("/proc").glob("[0-9]*/task/*/comm") if name.read_text() == "proxy\n"]
            rivals = {
                "nginx": (NGINX_PORT, [Path("/proc", pid) for pid in children]),
                "ingress": (80, ours),
                "service_port": (node_port, ours),
            }
            # They take turns, so that a noisy minute hits all alike.
            runs = [{name: measure(*rival, seconds, connections) for name, rival in rivals.items()} for _ in range(rounds)]
        finally:
            nginx.terminate()
    medians = {
        name: {figure: round(statistics.median(run[name][figure] for run in runs), 2) for figure in runs[0][name]}
        for name in rivals
    }
    print(json.dumps(medians))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
