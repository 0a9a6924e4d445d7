"""Follows the pods of a namespace write by write, and shows how a rollout came to its figures."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from harness import is_ready
from kube import watch

FOLLOWED = ["/api/v1/pods", "/apis/apps/v1/replicasets", "/api/v1/resourcequotas"]


class Write(NamedTuple):
    """Kubernetes keeps every kind in one etcd, so versions order the writes of all three."""

    version: int
    seen_at: float
    item: dict
    is_gone: bool


class Moment(NamedTuple):
    """How things stand after a write. Terminating pods are not counted."""

    write: Write
    news: str
    pods: int
    available: int
    # Pods that are due to be deleted: beyond a ReplicaSet's size, or a DaemonSet's beside their ready replacement.
    surplus: int


def standing(write: Write) -> str:
    item = write.item
    if write.is_gone:
        return "is gone"
    if item["kind"] == "ReplicaSet":
        return f"has size {item['spec']['replicas']}"
    if item["kind"] == "ResourceQuota":
        return f"counts {item['status'].get('used', {}).get('pods')} of {item['spec']['hard']['pods']}"
    return "is terminating" if "deletionTimestamp" in item["metadata"] else "is ready" if is_ready(item) else "is not ready"


def count_surplus(pods: list[dict], sets: list[dict]) -> int:
    owned = Counter(pod["metadata"]["ownerReferences"][0]["uid"] for pod in pods)
    daemons = [pod["spec"]["nodeName"] for pod in pods if pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet" and is_ready(pod)]
    return sum(max(0, owned[each["metadata"]["uid"]] - each["spec"]["replicas"]) for each in sets) + len(daemons) - len(set(daemons))


class Census:
    def __init__(self) -> None:
        self.writes: list[Write] = []
        self.pod_versions: dict[str, str] = {}
        self.changed_at = time.monotonic()

    def note(self, event: str, item: dict) -> None:
        metadata = item["metadata"]
        self.writes.append(Write(int(metadata["resourceVersion"]), time.monotonic(), item, event == "DELETED"))
        if item["kind"] == "Pod":
            self.changed_at = time.monotonic()
            self.pod_versions[metadata["uid"]] = metadata["resourceVersion"]
            if event == "DELETED":
                del self.pod_versions[metadata["uid"]]

    def has_seen(self, pods: list[dict]) -> bool:
        return self.pod_versions == {pod["metadata"]["uid"]: pod["metadata"]["resourceVersion"] for pod in pods}

    def since(self, version: int) -> list[Moment]:
        """How things stood at `version`, and after each later write that made a difference."""
        moments = list(self._replay())
        return moments[sum(moment.write.version <= version for moment in moments) - 1:]

    def _replay(self) -> Iterator[Moment]:
        latest: dict[str, Write] = {}
        for write in sorted(self.writes, key=lambda write: write.version):
            metadata = write.item["metadata"]
            before, latest[metadata["uid"]] = latest.get(metadata["uid"]), write
            if before and standing(before) == standing(write):
                continue
            items = [own.item for own in latest.values() if not own.is_gone and "deletionTimestamp" not in own.item["metadata"]]
            pods = [item for item in items if item["kind"] == "Pod"]
            surplus = count_surplus(pods, [item for item in items if item["kind"] == "ReplicaSet"])
            yield Moment(write, f"{write.item['kind']} {metadata['name']} {standing(write)}", len(pods), sum(map(is_ready, pods)), surplus)


def follow(censuses: dict[str, Census]) -> None:
    """Keeps each census, by its namespace, up to date from now on."""

    def keep(path: str) -> None:
        version = "0"
        while True:  # a server ends a watch that falls behind
            for event, item in watch(f"{path}?resourceVersion={version}"):
                if event == "ERROR":
                    raise RuntimeError(item["message"])
                version = item["metadata"]["resourceVersion"]
                if census := censuses.get(item["metadata"]["namespace"]):
                    census.note(event, item)

    for path in FOLLOWED:
        threading.Thread(target=keep, args=[path], daemon=True).start()


def cause(moments: list[Moment], most_pods: int, quota: int | None) -> str:
    """Why there were more pods than the `most_pods` that were predicted, if the writes show it."""
    above = [moment for moment in moments if moment.pods > most_pods]
    if quota and any(moment.pods > quota for moment in above):
        return f"the cluster let in more pods than its quota of {quota}: see where the quota's count falls below the pods"
    if above and all(moment.pods - moment.surplus <= most_pods for moment in above):
        return "a race: new pods were added while surplus ones had yet to be deleted"
    return "no known cause"


def table(moments: list[Moment], most_pods: int) -> Iterator[str]:
    """A star marks the writes after which there were more than `most_pods`."""
    yield "  version  seen at  pods  available  surplus"
    for write, news, pods, available, surplus in moments[1:]:
        seconds = write.seen_at - moments[1].write.seen_at
        yield f"{'*' if pods > most_pods else ' '} {write.version:7} {seconds:7.2f}s {pods:5} {available:10} {surplus:8}  {news}"
