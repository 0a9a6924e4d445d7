"""A deeper `verdicts.py`: every field spoiled in every way, on create and on update, and each object's table row.

  run reference --no-node python3 verdicts_wide.py ../manifests > reference.json
  run muster --no-node python3 verdicts_wide.py ../manifests > muster.json
  python3 verdicts.py compare reference.json muster.json
"""

import http.client
import json
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from kube import Client
from verdicts import collection, leaves, objects, spoil, stable, verdict

TABLE = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io"}
# These would change how the objects after them are admitted, so they are never really created.
DRY_ONLY = {"LimitRange", "ResourceQuota"}
# Controllers write these at their own pace.
UNSETTLED = {"Status", "Ready", "Up-to-date", "Current", "Desired", "Duration", "Age", "Created At", "Cluster-IP", "Port(s)"}


def places(item: dict) -> list[tuple]:
    """The path of every leaf, list and map."""
    paths = (path for path, _ in leaves(item) if path[0] not in ("apiVersion", "kind", "status"))
    return list(dict.fromkeys(path[:length] for path in paths for length in range(1, len(path) + 1)))


def spoilings(value: object) -> list[object]:
    if isinstance(value, bool):
        return [None, not value]
    if isinstance(value, int):
        return [None, -1, 0, 70000]
    if isinstance(value, str):
        return [None, "", "Not_Valid!", "x" * 300, "other"]
    return [None, value + value[:1]] if isinstance(value, list) else [None, {}]


def mutants(item: dict) -> Iterator[tuple[str, dict]]:
    for path in places(item):
        original = item
        for key in path:
            original = original[key]
        for spoiled in spoilings(original):
            yield spoil(item, path, spoiled)


def changes(old: object, new: object) -> object:
    """The merge patch from `old` to `new`."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {key: changes(old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}


def ask(client: Client, method: str, path: str, body: object, kind: str = "application/json") -> tuple[int, dict]:
    """A dry run. Kubernetes drops the connection on a few objects; that reads as status 999."""
    try:
        return client.call(method, f"{path}?dryRun=All", body, kind)
    except http.client.HTTPException:
        client.connection.close()
        return 999, {}


def table_row(client: Client, path: str) -> list:
    table = json.loads(client.raw("GET", path, headers=TABLE)[1])
    if "rows" not in table:
        return [table["code"], []]
    cells = zip(table["columnDefinitions"], table["rows"][0]["cells"], strict=False)
    return [200, [[c["name"], c["priority"], c["name"] in UNSETTLED or stable(cell)] for c, cell in cells]]


def record(folder: Path) -> dict:
    client, verdicts = Client(), {}
    while client.raw("GET", "/api/v1/namespaces/default/serviceaccounts/default")[0] != 200:
        time.sleep(0.1)
    for name, item in objects(folder):
        name, path = f"{name}:{item['kind']}", collection(client, item)
        assert path, f"{name} is not served"
        for case, candidate in [("", item), *mutants(item)]:
            verdicts[f"{name} {case}"] = verdict(*ask(client, "POST", path, candidate))
        if item["kind"] in DRY_ONLY or client.call("POST", path, item)[0] != 201:
            continue
        path += f"/{item['metadata']['name']}"
        verdicts[f"{name} table"] = table_row(client, path)
        for case, candidate in mutants(item):
            if not re.match(r"metadata(=|\.name=)", case):
                status, answer = ask(client, "PATCH", path, changes(item, candidate), "application/merge-patch+json")
                verdicts[f"{name} update {case}"] = [status] if status < 300 else verdict(status, answer)
    return verdicts


if __name__ == "__main__":
    json.dump(record(Path(sys.argv[1])), sys.stdout)
