"""Rolls a Deployment again and again under load through the proxy, prints JSON, and fails if any request did.

Usage: run muster python3 e2e/lab/soak.py [ROLLOUTS [LEAST_REQUESTS]]

The app is the built-in image, which drops its open requests on SIGTERM.
"""

import json
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import wrk
from harness import NODE_IP, Kubectl, eventually, expose, fetch, workload

LONGEST_SECONDS = 600
HTTP2_BATCH = 5000
IMAGE = "localhost/muster-hello"


def http2_load(url: str, done: threading.Event) -> Counter[str]:
    """In batches, since h2load reports nothing when it is interrupted."""
    seen: Counter[str] = Counter()
    while not done.is_set():
        text = subprocess.check_output(["h2load", f"-n{HTTP2_BATCH}", "-c2", "-m4", "-N10", url], text=True)
        seen.update(requests=HTTP2_BATCH, failures=HTTP2_BATCH - int(re.findall(r"(\d+) 2xx", text)[0]))
    return seen


def main(rollouts: int = 50, least_requests: int = 1_000_000) -> int:
    k = Kubectl("default")
    k.apply(workload(image=f"{IMAGE}:v1", replicas=4))
    k.rolled_out("deployment/web")
    _, port = expose(k, "web", 8080, appProtocol="http")
    eventually(lambda: fetch(NODE_IP, port))
    url, done, began = f"http://{NODE_IP}:{port}/", threading.Event(), time.monotonic()
    loads = {
        "keep_alive": wrk.start(url, 16, LONGEST_SECONDS),
        "new_connections": wrk.start(url, 4, LONGEST_SECONDS, "-H", "Connection: close"),
    }
    with ThreadPoolExecutor() as pool:
        http2 = pool.submit(http2_load, url, done)
        try:
            for number in range(rollouts):
                version = ("v2", "v1")[number % 2]
                k("set", "image", "deployment/web", f"app={IMAGE}:{version}")
                k.rolled_out("deployment/web")
                eventually(lambda: fetch(NODE_IP, port) == version)  # noqa: B023
                # Two seconds a rollout leave time for the requests.
                time.sleep(max(0, began + 2 * (number + 1) - time.monotonic()))
                assert time.monotonic() - began < LONGEST_SECONDS, "the load has run out"
        finally:
            done.set()
            for process in loads.values():
                process.send_signal(signal.SIGINT)
    seen = {name: vars(wrk.summary(process)) for name, process in loads.items()} | {"http2": http2.result()}
    requests, failures = (sum(load[figure] for load in seen.values()) for figure in ("requests", "failures"))
    print(json.dumps({"rollouts": rollouts, "seconds": round(time.monotonic() - began), "requests": requests, "failures": failures, **seen}))
    return int(failures > 0 or requests < least_requests)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
