"""Pod Security, validating admission policies, and mutating and validating webhooks."""

import base64
import json
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import NODE_IP, eventually, workload
from kube import Client

GROUP = "admissionregistration.k8s.io/v1"


def rule(resource="configmaps", group="", operations=("CREATE", "UPDATE")):
    return {"apiGroups": [group], "apiVersions": ["v1"], "operations": list(operations), "resources": [resource]}


def configmap(name="settings", labels=None, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels or {}}, "data": data}


def rehearse(k, manifest):
    return k.attempt("create", "--dry-run=server", "-o", "json", "-f", "-", stdin=json.dumps(manifest))


def only_here(k):
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": k.namespace}}}


@pytest.fixture
def install(k):
    """Applies cluster-wide objects under the namespace's name, and deletes them afterwards."""
    kinds = set()

    def apply(kind, **fields):
        kinds.add(kind)
        k.apply({"apiVersion": GROUP, "kind": kind, "metadata": {"name": k.namespace}, **fields})

    yield apply
    for kind in kinds:
        k("delete", kind, k.namespace, "--ignore-not-found")


# Pod Security


def test_a_namespace_holds_its_pods_to_its_pod_security_level(k):
    def pod(name, **context):
        spec = {"schedulerName": "nobody", "containers": [{"name": "app", "image": "lab/web:v1", "securityContext": context}]}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}

    def enforce(level):
        return k.attempt("label", "--overwrite", "namespace", k.namespace, f"pod-security.kubernetes.io/enforce={level}")

    eventually(lambda: k.apply(pod("early", privileged=True), pod("plain")))
    assert "must be one of privileged, baseline, restricted" in enforce("strict").stderr
    assert "early: privileged" in enforce("baseline").stderr
    refusal = 'violates PodSecurity "baseline:latest": privileged (container "app" must not set securityContext.privileged=true)'
    eventually(lambda: refusal in rehearse(k, pod("late", privileged=True)).stderr)
    assert rehearse(k, pod("late")).returncode == 0

    k("label", "pod", "early", "still=editable")
    assert refusal in k.refused("set", "image", "pod/early", "app=lab/web:v2")
    assert "violates PodSecurity" in k.refused("debug", "plain", "--image=lab/web:v1", "--profile=sysadmin")

    applied = k.attempt("apply", "-f", "-", stdin=json.dumps(workload(fake=True, pod={"hostPID": True})))
    assert applied.returncode == 0 and 'would violate PodSecurity "baseline:latest": host namespaces' in applied.stderr
    eventually(lambda: any("violates PodSecurity" in c["message"] for c in k.get("deployment", "web")["status"]["conditions"]))
    assert k.pods("app=web") == []

    assert "plain: allowPrivilegeEscalation != false" in enforce("restricted").stderr
    hardened = pod("late", runAsNonRoot=True, allowPrivilegeEscalation=False, capabilities={"drop": ["ALL"]},
                   seccompProfile={"type": "RuntimeDefault"})
    eventually(lambda: "runAsNonRoot != true" in rehearse(k, pod("late")).stderr)
    assert rehearse(k, hardened).returncode == 0


# Policies


@pytest.fixture
def enforce(k, install):
    def apply(rules, binding=None, **spec):
        install("ValidatingAdmissionPolicy", spec={"matchConstraints": {"resourceRules": rules}, **spec})
        scope = {"policyName": k.namespace, "validationActions": ["Deny"], "matchResources": only_here(k)}
        install("ValidatingAdmissionPolicyBinding", spec=scope | (binding or {}))

    return apply


def test_a_policy_forbids_taking_every_pod_down_at_once(k, enforce):
    def rolling(most):
        return workload(replicas=0, strategy={"rollingUpdate": {"maxUnavailable": most}})

    expression = "object.spec.strategy.?rollingUpdate.maxUnavailable.orValue(0) != '100%'"
    enforce([rule("deployments", "apps")], validations=[{"expression": expression, "message": "keep some pods up"}])
    eventually(lambda: "denied request: keep some pods up" in rehearse(k, rolling("100%")).stderr)
    k.apply(rolling(1))
    code, status = Client().call("PUT", f"/apis/apps/v1/namespaces/{k.namespace}/deployments/web", rolling("100%"))
    assert (code, status["reason"]) == (422, "Invalid")
    assert status["details"]["causes"][0]["message"].endswith("keep some pods up")


def test_a_policy_reads_parameters_variables_and_the_scale(k, enforce):
    k.apply(configmap("limits", replicas="2"), workload(replicas=0, fake=True))
    enforce([rule("deployments/scale", "apps")], {"paramRef": {"name": "limits", "parameterNotFoundAction": "Deny"}},
            paramKind={"apiVersion": "v1", "kind": "ConfigMap"},
            variables=[{"name": "most", "expression": "int(params.data.replicas)"}],
            validations=[{"expression": "object.spec.replicas <= variables.most", "reason": "Forbidden",
                          "messageExpression": "'at most %d in %s'.format([variables.most, namespaceObject.metadata.name])"}])

    def scale(replicas):
        return Client().call("PATCH", f"/apis/apps/v1/namespaces/{k.namespace}/deployments/web/scale?dryRun=All",
                             {"spec": {"replicas": replicas}}, "application/merge-patch+json")

    eventually(lambda: scale(3)[0] == 403)
    assert scale(3)[1]["message"].endswith(f"at most 2 in {k.namespace}") and scale(2)[0] == 200
    k("delete", "configmap", "limits")
    eventually(lambda: "no params found" in scale(1)[1]["message"])


def test_a_policy_can_warn_and_can_guard_deletion(k, enforce):
    k.apply(configmap("kept", keep="yes"), configmap("spare", keep="no"))
    enforce([rule(operations=["DELETE"])], {"validationActions": ["Warn", "Audit"]},
            matchConditions=[{"name": "admins", "expression": "authorizer.group('').resource('nodes').check('delete').allowed()"}],
            validations=[{"expression": "object == null && oldObject.data.keep == 'no'"}])
    eventually(lambda: "Warning: Validation failed" in k.attempt("delete", "--dry-run=server", "configmap", "kept").stderr)
    assert k.attempt("delete", "configmap", "spare").stderr == ""
    k("delete", "configmap", "kept")


def running_pod(k):
    k.apply(workload(replicas=1, container={"ports": [{"containerPort": 80}]}),
            {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}})
    k.rolled_out("deployment/web")
    return k.pods()[0]["metadata"]["name"]


def test_a_policy_judges_exec_attach_port_forward_and_proxy(k, enforce):
    pod, parts = running_pod(k), ("pods/exec", "pods/attach", "pods/portforward", "pods/proxy", "services/proxy")
    enforce([rule(part, operations=["CONNECT"]) for part in parts],
            validations=[{"expression": "object.?command.orValue([]) == ['true'] || object.?path.orValue('') == '/'",
                          "messageExpression": "'no %s on %s'.format([object.kind, request.name])"}])
    eventually(lambda: f"no PodExecOptions on {pod}" in k.attempt("exec", pod, "--", "id").stderr)
    k("exec", pod, "--", "true")
    assert "no PodAttachOptions" in k.refused("attach", pod)
    assert "no PodPortForwardOptions" in k.refused("port-forward", pod, ":80")
    for target, options in ((f"pods/{pod}", "PodProxyOptions"), ("services/web:80", "ServiceProxyOptions")):
        url = f"/api/v1/namespaces/{k.namespace}/{target}/proxy/"
        assert f"no {options}" in k.refused("get", "--raw", f"{url}private")
        eventually(lambda url=url: Client().raw("GET", url)[0] == 200)
    k("logs", pod)


def test_a_policy_limits_how_long_a_token_lasts(k, enforce):
    enforce([rule("serviceaccounts/token")], validations=[{"expression": "object.spec.expirationSeconds <= 3600", "message": "too long"}])
    eventually(lambda: "too long" in k.attempt("create", "token", "default", "--duration=2h").stderr)
    k("create", "token", "default")


def test_a_costly_policy_is_stopped(k, enforce):
    loops = "object.data.all(a, object.data.all(b, object.data.all(c, a != 'x')))"
    enforce([rule()], validations=[{"expression": loops}])
    eventually(lambda: "cost" in rehearse(k, configmap(**{f"key{n}": "" for n in range(300)})).stderr)
    k.apply(configmap(few="keys"))


def test_a_policy_that_does_not_compile_is_refused(k):
    spec = {"matchConstraints": {"resourceRules": [rule()]}, "validations": [{"expression": "object.data =="}]}
    done = rehearse(k, {"apiVersion": GROUP, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": "broken"}, "spec": spec})
    assert "spec.validations[0].expression" in done.stderr and "compilation failed" in done.stderr


# Webhooks


def adding(path, value):
    patch = [{"op": "add", "path": path, "value": value}]
    return {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}


def respond(action, request):
    """`/stamp/X` appends X to data.trail, `/judge` reads data.verdict, `/slow` is late, and `/echo` only prints a command."""
    if action[0] == "echo":
        return adding("/command/0", "echo")
    data = (request["object"] or request["oldObject"]).get("data", {})
    if action[0] == "stamp":
        return adding("/data", data | {"trail": data.get("trail", "") + action[1]})
    if action[0] == "slow":
        time.sleep(3)
    if data.get("verdict") == "no":
        return {"allowed": False, "status": {"code": 403, "message": "the judge says no"}}
    return {"allowed": True, "warnings": ["the judge is watching"]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        self.server.requests.append(request)
        response = respond(self.path.split("?")[0].split("/")[1:], request) | {"uid": request["uid"]}
        body = json.dumps(review | {"response": response}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def self_signed(folder, name, names):
    key, certificate = folder / f"{name}.key", folder / f"{name}.crt"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=hooks",
                    "-addext", f"subjectAltName={names}", "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


def bundle(certificate):
    return base64.b64encode(certificate.read_bytes()).decode()


@pytest.fixture
def server(k, tmp_path):
    certificate, key = self_signed(tmp_path, "own", f"IP:{NODE_IP},DNS:hooks.{k.namespace}.svc")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("", 0), Handler) as own:
        own.socket = context.wrap_socket(own.socket, server_side=True)
        own.requests, own.bundle = [], bundle(certificate)
        threading.Thread(target=own.serve_forever, daemon=True).start()
        yield own
        own.shutdown()


@pytest.fixture
def hook(k, server):
    def describe(path, **fields):
        client = {"url": f"https://{NODE_IP}:{server.server_port}/{path}", "caBundle": server.bundle}
        return {"name": f"{path.replace('/', '-')}.example.com", "clientConfig": client, "rules": [rule()], "sideEffects": "None",
                "admissionReviewVersions": ["v1"], **only_here(k), **fields}

    return describe


def test_mutating_webhooks_run_in_order_and_again_if_they_ask(k, install, hook):
    install("MutatingWebhookConfiguration", webhooks=[
        hook("stamp/a", reinvocationPolicy="IfNeeded"), hook("stamp/b"),
        hook("stamp/c", objectSelector={"matchLabels": {"stamp": "c"}}),
        hook("stamp/d", matchConditions=[{"name": "named", "expression": "object.metadata.name == 'other'"}])])
    eventually(lambda: "trail" in rehearse(k, configmap()).stdout)
    k.apply(configmap(), configmap("other", labels={"stamp": "c"}))
    assert [k.get("configmap", name)["data"]["trail"] for name in ("settings", "other")] == ["aba", "abcda"]


def test_a_validating_webhook_sees_the_request_and_can_warn_or_deny(k, install, hook, server):
    install("ValidatingWebhookConfiguration", webhooks=[hook("judge", rules=[rule(operations=["*"])])])
    eventually(lambda: "Warning: the judge is watching" in rehearse(k, configmap()).stderr)
    assert server.requests[-1]["dryRun"] is True
    k.apply(configmap(verdict="yes"))
    code, status = Client().call("PUT", f"/api/v1/namespaces/{k.namespace}/configmaps/settings", configmap(verdict="no"))
    assert (code, status["message"]) == (403, 'admission webhook "judge.example.com" denied the request: the judge says no')
    seen = server.requests[-1]
    assert (seen["operation"], seen["name"], seen["namespace"], seen["dryRun"]) == ("UPDATE", "settings", k.namespace, False)
    assert (seen["kind"]["kind"], seen["resource"]["resource"]) == ("ConfigMap", "configmaps")
    assert (seen["oldObject"]["data"], seen["object"]["data"]) == ({"verdict": "yes"}, {"verdict": "no"})
    assert "system:masters" in seen["userInfo"]["groups"]
    k("delete", "configmap", "settings")
    assert (server.requests[-1]["operation"], server.requests[-1]["object"]) == ("DELETE", None)


def test_webhooks_see_and_change_the_options_of_an_exec(k, install, hook, server):
    pod, rules = running_pod(k), [rule("pods/exec", operations=["CONNECT"])]
    unlabelled = {"matchExpressions": [{"key": "any", "operator": "DoesNotExist"}]}
    install("ValidatingWebhookConfiguration", webhooks=[hook("judge", rules=rules), hook("slow", rules=rules, objectSelector=unlabelled)])
    install("MutatingWebhookConfiguration", webhooks=[hook("echo", rules=rules)])
    eventually(lambda: k.attempt("exec", pod, "--", "false").stdout == "false\n")
    server.requests.clear()
    k("exec", pod, "--", "id", "-u")
    _, seen = server.requests
    assert [seen[field] for field in ("operation", "name", "subResource", "oldObject", "options")] == ["CONNECT", pod, "exec", None, None]
    assert (seen["kind"]["kind"], seen["resource"]["resource"]) == ("PodExecOptions", "pods")
    assert seen["object"] == {"apiVersion": "v1", "kind": "PodExecOptions", "container": "app", "command": ["echo", "id", "-u"],
                              "stdout": True, "stderr": True}


def test_a_late_webhook_fails_the_write_or_is_ignored_and_holds_up_nothing_else(k, install, hook, server):
    install("ValidatingWebhookConfiguration", webhooks=[hook("slow", timeoutSeconds=1)])
    eventually(lambda: 'failed calling webhook "slow.example.com"' in rehearse(k, configmap()).stderr)
    install("ValidatingWebhookConfiguration", webhooks=[hook("slow", timeoutSeconds=2, failurePolicy="Ignore")])
    eventually(lambda: rehearse(k, configmap(verdict="no")).returncode == 0)
    server.requests.clear()
    waiting = threading.Thread(target=k.apply, args=[configmap()])
    waiting.start()
    eventually(lambda: server.requests)
    other = Client().must("POST", f"/api/v1/namespaces/{k.namespace}/secrets", {"metadata": {"name": "other"}})
    waiting.join()
    assert int(other["metadata"]["resourceVersion"]) < int(k.get("configmap", "settings")["metadata"]["resourceVersion"])


def test_a_webhook_with_the_wrong_certificate_is_not_trusted(k, install, hook, server, tmp_path):
    stranger, misnamed = hook("judge"), hook("judge")
    stranger["clientConfig"]["caBundle"] = bundle(self_signed(tmp_path, "stranger", f"IP:{NODE_IP}")[0])
    misnamed["clientConfig"]["url"] = f"https://127.0.0.1:{server.server_port}/judge"
    for untrusted in (stranger, misnamed):
        install("ValidatingWebhookConfiguration", webhooks=[untrusted])
        eventually(lambda: all(word in rehearse(k, configmap()).stderr for word in (untrusted["clientConfig"]["url"], "certificate")))
    assert server.requests == []


def test_a_webhook_behind_a_service_also_judges_what_controllers_write(k, install, hook, server):
    labelled = {"name": "hooks", "labels": {"kubernetes.io/service-name": "hooks"}}
    k.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "hooks"}, "spec": {"ports": [{"name": "tls", "port": 443}]}},
            {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": labelled, "addressType": "IPv4",
             "endpoints": [{"addresses": [NODE_IP]}], "ports": [{"name": "tls", "port": server.server_port}]})
    client = {"service": {"namespace": k.namespace, "name": "hooks", "path": "/judge"}, "caBundle": server.bundle}
    install("ValidatingWebhookConfiguration", webhooks=[hook("judge", clientConfig=client, rules=[rule(), rule("pods")])])
    eventually(lambda: "the judge says no" in rehearse(k, configmap(verdict="no")).stderr, 60)
    k.apply(workload(replicas=3, fake=True))
    eventually(lambda: len(k.pods()) == 3)
    assert {pod["metadata"]["name"] for pod in k.pods()} <= {request.get("name") for request in server.requests}
