"""Runs wrk and reads its summary."""

import re
import subprocess
from dataclasses import dataclass

MILLISECONDS = {"us": 0.001, "ms": 1, "s": 1000, "m": 60_000}


@dataclass
class Summary:
    requests: int
    failures: int
    per_second: float
    p99_ms: float


def start(url: str, connections: int, seconds: int, *flags: str) -> subprocess.Popen:
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s", "--latency", *flags, url]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def summary(process: subprocess.Popen) -> Summary:
    text = process.communicate()[0]
    found = re.search(r"99%\s+([\d.]+)(\w+).*?(\d+) requests in.*Requests/sec:\s+([\d.]+)", text, re.DOTALL)
    assert found, f"wrk gave no summary: {text}"
    failures = re.findall(r"(?:connect|read|write|timeout|3xx responses:) (\d+)", text)
    return Summary(int(found[3]), sum(map(int, failures)), float(found[4]), float(found[1]) * MILLISECONDS[found[2]])
