"""The API server's limits, tokens, audit log and guards against escalation."""

import base64
import json
import os
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from harness import Kubectl, eventually, muster_only, workload
from kube import Client, watch

JSON = {"Content-Type": "application/json"}


@pytest.fixture
def api():
    return Client()


def core(k, resource):
    return f"/api/v1/namespaces/{k.namespace}/{resource}"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def robot(k, *rights):
    """Makes the account `robot` with each right, given as flags of `kubectl create role`, and returns its token."""
    k("create", "serviceaccount", "robot")
    for number, flags in enumerate(rights):
        k("create", "role", f"robot-{number}", *flags.split())
        k("create", "rolebinding", f"robot-{number}", f"--role=robot-{number}", f"--serviceaccount={k.namespace}:robot")
    return k("create", "token", "robot").strip()


def status_with(token, url="/api"):
    return Client().raw("GET", url, headers=bearer(token))[0]


# Limits


def test_a_refused_body_gets_its_status_and_leaves_the_connection_usable(k, api):
    huge = {"metadata": {"name": "huge"}, "data": {"text": "x" * 3_200_000}}
    assert api.call("POST", core(k, "configmaps"), huge)[1]["reason"] == "RequestEntityTooLarge"
    api = Client()
    for _ in range(20):
        assert api.call("POST", core(k, "nonsense"), {"data": "x" * 100_000})[0] == 404


@muster_only
def test_a_body_that_is_too_large_is_refused_before_it_is_sent(k, api):
    api.connection.request("POST", core(k, "configmaps"), headers={"Content-Length": str(10**10), **JSON})
    assert api.connection.getresponse().status == 413


def test_deep_nesting_and_alias_bombs_are_refused(k, api):
    deep = b'{"data":' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12)]
    bomb = "\n".join(["l0: &l0 [x]", *levels]).encode()
    assert api.raw("POST", core(k, "configmaps"), deep, JSON)[0] == 400
    assert api.raw("POST", core(k, "configmaps"), bomb, {"Content-Type": "application/yaml"})[0] == 400


@muster_only
def test_a_key_that_the_json_library_reserves_is_refused_however_it_arrives(k, api):
    url, key = f"/apis/apps/v1/namespaces/{k.namespace}/controllerrevisions", "$serde_json::private::RawValue"
    revision = {"metadata": {"name": "odd"}, "revision": 1, "data": {"a": 1}}
    made = api.call("POST", url, revision | {"data": {"a": 1, key: 1}})
    api.must("POST", url, revision)
    patched = api.call("PATCH", f"{url}/odd", [{"op": "add", "path": f"/data/{key}", "value": 1}], "application/json-patch+json")
    assert [(code, "a key may not start with" in status["message"]) for code, status in (made, patched)] == [(400, True), (422, True)]


@muster_only
def test_a_user_with_too_many_requests_open_gets_429_and_others_do_not(k, api):
    token, url = robot(k, "--verb=create,list --resource=configmaps"), core(k, "configmaps")
    with ExitStack() as stalled:
        for _ in range(256):
            connection = stalled.enter_context(closing(Client().connection))
            connection.request("POST", url, headers={"Content-Length": "2", **JSON, **bearer(token)})
        gauge = b"apiserver_current_inflight_requests 257"
        eventually(lambda: gauge in api.raw("GET", "/metrics")[1])
        api.connection.request("GET", url, headers=bearer(token))
        refusal = api.connection.getresponse()
        assert (refusal.status, refusal.getheader("Retry-After")) == (429, "1")
        k("create", "configmap", "unhindered")
    eventually(lambda: status_with(token, url) == 200)


@muster_only
def test_each_watcher_of_a_crowd_gets_every_change_in_order(k, api):
    url = core(k, "configmaps")
    version = api.must("POST", url, {"metadata": {"name": "followed"}})["metadata"]["resourceVersion"]
    with ExitStack() as opened:
        streams = []
        for _ in range(120):
            client = Client()
            connection = opened.enter_context(closing(client.connection))
            connection.request("GET", f"{url}?watch=true&fieldSelector=metadata.name=followed&resourceVersion={version}", headers=client.headers)
            streams.append(connection.getresponse())
        for n in range(20):
            api.patch(f"{url}/followed", {"data": {"n": str(n)}})
        for stream in streams:
            assert [int(json.loads(stream.readline())["object"]["data"]["n"]) for _ in range(20)] == list(range(20))


def test_a_watcher_that_stops_reading_is_dropped_and_holds_nobody_up(k, api):
    def streams():
        lines = api.raw("GET", "/metrics")[1].decode().splitlines()
        return int(next(line for line in lines if line.startswith("apiserver_longrunning_requests ")).split()[1])

    url = core(k, "configmaps")
    version = api.must("POST", url, {"metadata": {"name": "big"}})["metadata"]["resourceVersion"]
    stalled = Client()
    stalled.connection.request("GET", f"{url}?watch=true")
    unread = stalled.connection.getresponse()
    healthy = watch(f"{url}?fieldSelector=metadata.name=big&resourceVersion={version}")
    for number in range(30):
        text = str(number).ljust(900_000)
        api.must("PUT", f"{url}/big", {"metadata": {"name": "big"}, "data": {"text": text}})
        assert next(healthy)[1]["data"]["text"] == text
    with_both = streams()
    eventually(lambda: streams() < with_both, 45)
    with pytest.raises(Exception, match="IncompleteRead|EOF|reset"):
        unread.read()
    assert api.call("GET", f"{url}?resourceVersion={version}&resourceVersionMatch=Exact")[0] == 410
    kind, status = next(watch(f"{url}?resourceVersion={version}"))
    assert (kind, status["code"], status["reason"]) == ("ERROR", 410, "Expired")


# Lists


def test_a_list_at_an_exact_version_shows_the_past(k, api):
    url = core(k, "secrets")
    api.must("POST", url, {"metadata": {"name": "gone"}})
    version = api.must("POST", url, {"metadata": {"name": "changed"}})["metadata"]["resourceVersion"]
    k("label", "secret", "changed", "late=yes")
    k("delete", "secret", "gone")
    api.must("POST", url, {"metadata": {"name": "new"}})
    items = api.must("GET", f"{url}?resourceVersion={version}&resourceVersionMatch=Exact")["items"]
    assert [(item["metadata"]["name"], item["metadata"].get("labels")) for item in items] == [("changed", None), ("gone", None)]


def test_a_long_list_arrives_whole_and_is_deleted_by_its_selector(k, api):
    url = core(k, "secrets")
    for number in range(150):
        metadata = {"name": f"s{number:03}", "labels": {"odd": str(number % 2)}}
        api.must("POST", url, {"metadata": metadata, "stringData": {"text": "x" * 2000}})
    assert len(api.must("GET", url)["items"]) == 150
    assert api.must("GET", f"{url}?limit=100")["metadata"]["remainingItemCount"] == 50
    assert len(api.must("DELETE", f"{url}?labelSelector=odd=1&dryRun=All")["items"]) == 75
    assert len(api.must("DELETE", f"{url}?labelSelector=odd=0")["items"]) == 75
    assert {item["metadata"]["labels"]["odd"] for item in api.must("GET", url)["items"]} == {"1"}


# Tokens


def test_a_token_for_another_audience_passes_only_that_review(k, api):
    robot(k)
    token = k("create", "token", "robot", "--audience=vault").strip()

    def review(**spec):
        return api.must("POST", "/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token, **spec}})["status"]

    assert status_with(token) == 401 and not review().get("authenticated")
    assert review(audiences=["vault"])["user"]["username"] == f"system:serviceaccount:{k.namespace}:robot"
    assert "10 minutes" in k.refused("create", "token", "robot", "--duration=1m")


@muster_only
def test_a_bound_token_ends_the_moment_its_pod_goes_and_a_namesake_does_not_revive_it(k):
    spec = {"serviceAccountName": "robot", "nodeSelector": {"lab/nowhere": "true"}, "containers": [{"name": "a", "image": "a"}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "holder"}, "spec": spec}
    robot(k)
    k.apply(pod)
    token = k("create", "token", "robot", "--bound-object-kind=Pod", "--bound-object-name=holder").strip()
    assert status_with(token) == 200
    k("delete", "pod", "holder")
    assert status_with(token) == 401
    k.apply(pod)
    assert status_with(token) == 401


def test_a_token_secret_is_filled_and_goes_with_its_account(k):
    robot(k)
    metadata = {"name": "lasting", "annotations": {"kubernetes.io/service-account.name": "robot"}}
    k.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/service-account-token"})
    data = eventually(lambda: k.get("secret", "lasting")["data"])
    token = base64.b64decode(data["token"]).decode()
    assert set(data) == {"token", "ca.crt", "namespace"}
    assert f"{k.namespace}:robot" in k("auth", "whoami", f"--token={token}")
    k("delete", "serviceaccount", "robot")
    eventually(lambda: not k.items("secrets") and status_with(token) == 401)


@muster_only
def test_a_token_secret_that_comes_just_before_its_account_is_filled(k):
    metadata = {"name": "early", "annotations": {"kubernetes.io/service-account.name": "late"}}
    k.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/service-account-token"},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "late"}})
    eventually(lambda: k.get("secret", "early")["data"]["token"])


# Rights


def test_nobody_grants_what_they_do_not_hold(k):
    me = "--token=" + robot(k, "--verb=create --resource=roles,rolebindings", "--verb=get --resource=pods")
    eventually(lambda: k(me, "create", "role", "pods", "--verb=get", "--resource=pods"))
    k(me, "create", "rolebinding", "pods", "--role=pods", "--user=friend")
    assert "not currently held" in k.refused(me, "create", "role", "secrets", "--verb=get", "--resource=secrets")
    assert "not currently held" in k.refused(me, "create", "rolebinding", "all", "--clusterrole=cluster-admin", "--user=friend")
    assert "cannot impersonate" in k.refused(me, "--as=admin", "--as-group=system:masters", "get", "pods")


def test_a_right_to_patch_or_to_one_name_reaches_no_further(k, api):
    token = robot(k, "--verb=patch --resource=configmaps", "--verb=list --resource=secrets --resource-name=mine")
    eventually(lambda: status_with(token, core(k, "secrets?fieldSelector=metadata.name=mine")) == 200)
    assert status_with(token, core(k, "secrets?fieldSelector=metadata.name!=mine")) == 403
    assert status_with(token, core(k, "secrets")) == 403
    manifest = b"{apiVersion: v1, kind: ConfigMap, metadata: {name: new}}"
    headers = {"Content-Type": "application/apply-patch+yaml", **bearer(token)}
    assert api.raw("PATCH", core(k, "configmaps/new?fieldManager=robot"), manifest, headers)[0] == 403


def test_a_right_to_patch_does_not_bring_back_what_was_deleted_while_the_body_was_sent(k, api):
    token = robot(k, "--verb=patch,list --resource=configmaps")
    eventually(lambda: status_with(token, core(k, "configmaps")) == 200)
    k("create", "configmap", "brief")
    manifest = b"{apiVersion: v1, kind: ConfigMap, metadata: {name: brief}}"
    headers = {"Content-Type": "application/apply-patch+yaml", "Content-Length": str(len(manifest)), **bearer(token)}
    with closing(Client().connection) as slow:
        slow.request("PATCH", core(k, "configmaps/brief?fieldManager=robot"), headers=headers)
        k("delete", "configmap", "brief")
        slow.send(manifest)
        assert slow.getresponse().status in (403, 404)
    assert api.call("GET", core(k, "configmaps/brief"))[0] == 404


def test_the_admin_of_one_namespace_sees_no_other(k):
    token = robot(k)
    k("create", "rolebinding", "owner", "--clusterrole=cluster-admin", f"--serviceaccount={k.namespace}:robot")
    eventually(lambda: status_with(token, f"/api/v1/namespaces/{k.namespace}") == 200)
    for url in ("/api/v1/namespaces/default", core(k, "namespaces"), core(k, "namespaces/default"), core(k, "nodes"), "/metrics"):
        assert status_with(token, url) in (403, 404), url
    assert "forbidden" in Kubectl("default").refused(f"--token={token}", "get", "secrets")


# Records


@muster_only
def test_the_audit_log_tells_who_changed_the_replicas_and_holds_no_secret(k):
    log = Path(os.environ["KUBECONFIG"]).with_name("audit.log")
    k.apply(workload(replicas=1, fake=True))
    k("create", "secret", "generic", "login", "--from-literal=password=open-sesame")
    k("scale", "deployment/web", "--replicas=5", "--dry-run=server")
    k("scale", "deployment/web", "--replicas=0", "--as=alice", "--as-group=system:masters")

    def changes():
        entries = map(json.loads, log.read_text().rpartition("\n")[0].splitlines())
        mine = [entry for entry in entries if entry["namespace"] == k.namespace and "replicas" in entry]
        return [(entry["user"], entry.get("impersonating"), entry["name"], entry["replicas"]) for entry in mine]

    expected = [("admin", None, "web", {"from": None, "to": 1}), ("admin", "alice", "web", {"from": 1, "to": 0})]
    eventually(lambda: changes() == expected)
    assert log.stat().st_mode & 0o777 == 0o600
    secret = ["-e", "open-sesame", "-e", base64.b64encode(b"open-sesame").decode()]
    assert subprocess.run(["grep", *secret, log, log.parent.parent / "muster.log"], check=False).returncode == 1


@muster_only
def test_the_audit_log_has_a_write_whose_impersonation_was_refused(k):
    log = Path(os.environ["KUBECONFIG"]).with_name("audit.log")
    k.refused(f"--token={robot(k)}", "--as=admin", "delete", "--raw", core(k, "secrets/any"))

    def attempts():
        entries = map(json.loads, log.read_text().rpartition("\n")[0].splitlines())
        return [(entry["verb"], entry["code"]) for entry in entries if entry["user"] == f"system:serviceaccount:{k.namespace}:robot"]

    eventually(lambda: attempts() == [("delete", 403)])


def test_metrics_count_requests(k, api):
    def created():
        lines = api.raw("GET", "/metrics")[1].decode().splitlines()
        wanted = ("apiserver_request_total{", 'code="201"', 'resource="limitranges"', 'verb="POST"')
        return sum(float(line.split()[-1]) for line in lines if all(part in line for part in wanted))

    before = created()
    api.must("POST", core(k, "limitranges"), {"metadata": {"name": "counted"}})
    eventually(lambda: created() == before + 1)
