"""Clients that go on writing and watching through faults, and remember enough to catch a lost or reordered write."""

import http.client
import itertools
import json
import threading
import time
from collections.abc import Callable
from typing import Self

from kube import Client

MAPS = "/api/v1/namespaces/default/configmaps"
TROUBLE = (OSError, http.client.HTTPException, ValueError)


class Witnesses:
    """Two clients raise one counter by compare-and-swap, one creates objects, one reads, and one watches."""

    def __init__(self, servers: list[str]) -> None:
        self.servers = servers
        self.created: set[str] = set()
        self.raised_to: list[int] = []
        self.unsure = 0
        self.acknowledged_at = time.monotonic()
        self.longest_gap = 0.0
        self.watched = 0
        self.faults: list[str] = []
        self._highest = 0
        self._running = True
        self._lock = threading.Lock()
        steps = [self._raise, self._raise, self._create, self._read, self._watch]
        self._threads = [threading.Thread(target=self._keep, args=(n, step), daemon=True) for n, step in enumerate(steps)]
        self._names = (f"made-{n}" for n in itertools.count())
        self._position: tuple[str, int] | None = None

    def __enter__(self) -> Self:
        Client(server=self.servers[0]).must("POST", MAPS, {"metadata": {"name": "counter"}, "data": {"n": "0"}})
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._running = False
        for thread in self._threads:
            thread.join()

    def check(self) -> None:
        """Call it after the block, with a server up."""
        stored = {item["metadata"]["name"]: item for item in Client(server=self.servers[0]).must("GET", MAPS)["items"]}
        assert not self.faults, self.faults[:10]
        assert self.created <= set(stored), f"lost: {sorted(self.created - set(stored))[:10]}"
        assert len(set(self.raised_to)) == len(self.raised_to), "two swaps from one value were acknowledged"
        # A swap whose answer was lost may or may not have happened.
        assert len(self.raised_to) <= int(stored["counter"]["data"]["n"]) <= len(self.raised_to) + self.unsure
        assert self.created and self.raised_to and self.watched

    def _keep(self, first: int, step: Callable[[Client], None]) -> None:
        for server in itertools.islice(itertools.cycle(self.servers), first, None):
            client = Client(timeout=1, server=server)
            try:
                while self._running:
                    step(client)
                    time.sleep(0.01)
            except (*TROUBLE, RuntimeError):
                time.sleep(0.02)
            client.connection.close()
            if not self._running:
                return

    def _acknowledge(self) -> None:
        with self._lock:
            now = time.monotonic()
            self.longest_gap, self.acknowledged_at = max(self.longest_gap, now - self.acknowledged_at), now

    def _raise(self, client: Client) -> None:
        counter = client.must("GET", f"{MAPS}/counter")
        value = int(counter["data"]["n"]) + 1
        with self._lock:
            self.unsure += 1
        status, _ = client.call("PUT", f"{MAPS}/counter", counter | {"data": {"n": str(value)}})
        with self._lock:
            self.unsure -= status in (200, 409)
            if status == 200:
                self.raised_to.append(value)
                self._highest = max(self._highest, value)
        if status == 200:
            self._acknowledge()

    def _create(self, client: Client) -> None:
        name = next(self._names)
        client.must("POST", MAPS, {"metadata": {"name": name}})
        self.created.add(name)
        self._acknowledge()
        time.sleep(0.05)

    def _read(self, client: Client) -> None:
        least = self._highest
        if (seen := int(client.must("GET", f"{MAPS}/counter")["data"]["n"])) < least:
            self.faults.append(f"read {seen} after {least} was acknowledged")

    def _watch(self, client: Client) -> None:
        if not self._position:
            listed = client.must("GET", f"{MAPS}?fieldSelector=metadata.name=counter")
            self._position = listed["metadata"]["resourceVersion"], int(listed["items"][0]["data"]["n"])
        query = f"fieldSelector=metadata.name=counter&watch=true&timeoutSeconds=2&resourceVersion={self._position[0]}"
        client.connection.request("GET", f"{MAPS}?{query}", headers=client.headers)
        response = client.connection.getresponse()
        for event in map(json.loads, response):
            if response.status != 200 or event["type"] == "ERROR":
                if event.get("object", event).get("code") == 410:
                    self._position = None
                raise RuntimeError(event)
            version, value = event["object"]["metadata"]["resourceVersion"], int(event["object"]["data"]["n"])
            if int(version) <= int(self._position[0]) or value != self._position[1] + 1:
                self.faults.append(f"watched {version, value} after {self._position}")
            self._position = version, value
            self.watched += 1
        response.close()
