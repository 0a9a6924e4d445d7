"""The request-aware proxy: invisible on Service ports, and the front door for Ingress and the Gateway API."""

import socket
import subprocess
from collections import Counter
from pathlib import Path

from conftest import OUTSIDE_IP
from harness import NODE_IP, eventually, expose, fetch, muster_only, workload
from test_network import client, get, policy, server
from test_pods import service, start, status

pytestmark = muster_only
API = "gateway.networking.k8s.io/v1"
HTTP = [{"port": 80, "targetPort": 8080, "appProtocol": "http"}]
GATEWAY_IP = "10.244.0.1"


def resource(kind, name="web", **spec):
    return {"apiVersion": API, "kind": kind, "metadata": {"name": name}, "spec": spec}


def gateway(port, **listener):
    return resource("Gateway", gatewayClassName="muster", listeners=[{"name": "a", "protocol": "HTTP", "port": port, **listener}])


def route(*rules, **spec):
    return resource("HTTPRoute", parentRefs=[{"name": "web"}], rules=rules, **spec)


def curl(*arguments):
    return subprocess.run(["curl", "-sm5", *arguments], capture_output=True, text=True, check=False).stdout.strip()


def reasons(holder):
    return {condition["type"]: condition["reason"] for condition in holder["conditions"]}


def is_proxied(host, port):
    """The pods here do not speak HTTP/2."""
    return curl("--http2-prior-knowledge", "-o/dev/null", "-w%{http_code}", f"http://{host}:{port}/") == "200"


def test_a_proxied_port_shows_the_source_that_the_rules_would(k, outside):
    start(k, server(), client())
    address = service(k, type="NodePort", ports=HTTP)
    url = f"http://{NODE_IP}:{k.get('service', 'web')['spec']['ports'][0]['nodePort']}/cgi-bin/who"
    eventually(lambda: is_proxied(address, 80))
    assert get(k, f"http://{address}/cgi-bin/who") == status(k)["podIP"]
    assert get(k, f"http://{address}/cgi-bin/who", "server") == GATEWAY_IP
    assert curl(f"http://{address}/cgi-bin/who") == outside.get(url) == GATEWAY_IP
    service(k, type="NodePort", ports=HTTP, externalTrafficPolicy="Local")
    eventually(lambda: outside.get(url) == OUTSIDE_IP)
    k("annotate", "service", "web", "muster.dev/proxy=off")
    eventually(lambda: not is_proxied(address, 80) and fetch(address, 80) == "server")


def test_a_proxied_port_reaches_a_pod_on_the_hosts_network(k):
    hosted = server()
    hosted["spec"]["hostNetwork"] = True
    start(k, hosted, client())
    address = service(k, ports=HTTP)
    eventually(lambda: is_proxied(address, 80))
    assert get(k, f"http://{address}/cgi-bin/who") == status(k)["podIP"]
    k("delete", "pod", "server")


def test_a_proxied_port_keeps_affinity(k):
    start(k, server("a"), server("b"), server("c"))
    address = service(k, ports=HTTP)
    eventually(lambda: {fetch(address, 80) for _ in range(40)} == {"a", "b", "c"})
    service(k, ports=HTTP, sessionAffinity="ClientIP")
    eventually(lambda: len({fetch(address, 80) for _ in range(40)}) == 1)
    assert is_proxied(address, 80)


def test_network_policies_judge_the_client_and_not_the_proxy(k, outside):
    start(k, server(), client("friend", app="friend"), client("stranger", app="stranger"))
    address = service(k, type="NodePort", ports=HTTP)
    node_port = k.get("service", "web")["spec"]["ports"][0]["nodePort"]
    k.apply(gateway(8090), route({"backendRefs": [{"name": "web", "port": 80}]}))
    inner, outer, front = (f"http://{place}/cgi-bin/who" for place in (address, f"{NODE_IP}:{node_port}", f"{NODE_IP}:8090"))
    eventually(lambda: get(k, front, "stranger") == outside.get(front) == GATEWAY_IP)

    friends = {"from": [{"podSelector": {"matchLabels": {"app": "friend"}}}]}
    to_web = {"to": [{"podSelector": {"matchLabels": {"app": "web"}}}]}
    k.apply(policy("out", "friend", "Egress", [to_web]), policy("in", "web", "Ingress", [friends]))
    eventually(lambda: outside.get(front) == "")
    assert [get(k, url, "stranger") for url in (inner, outer, front)] == ["", "", ""]
    assert get(k, inner, "friend") == status(k, "friend")["podIP"]
    assert get(k, outer, "friend") == curl(front) == curl(outer) == GATEWAY_IP

    k.apply(policy("out", "friend", "Egress", []), policy("in", "web", "Ingress", [friends, {"from": [{"ipBlock": {"cidr": f"{OUTSIDE_IP}/32"}}]}]))
    eventually(lambda: outside.get(front) == outside.get(outer) == GATEWAY_IP)
    assert get(k, inner, "friend") == ""


def test_tls_comes_from_a_secret_and_plain_http_is_redirected(k, tmp_path):
    crt, key = tmp_path / "crt", tmp_path / "key"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=tls.test", "-addext",
                    "subjectAltName=DNS:tls.test", "-keyout", key, "-out", crt], check=True, capture_output=True)
    k.apply(workload())
    expose(k, "web", 80)
    front = gateway(8091)
    front["spec"]["listeners"].append({"name": "b", "protocol": "HTTPS", "port": 8443, "tls": {"certificateRefs": [{"name": "tls"}]}})
    redirect = {"type": "RequestRedirect", "requestRedirect": {"scheme": "https", "port": 8443, "statusCode": 301}}
    k.apply(
        front,
        resource("HTTPRoute", "plain", parentRefs=[{"name": "web", "sectionName": "a"}], rules=[{"filters": [redirect]}]),
        resource("HTTPRoute", parentRefs=[{"name": "web", "sectionName": "b"}], rules=[{"backendRefs": [{"name": "web", "port": 80}]}]),
    )
    eventually(lambda: reasons(k.get("gateway", "web")["status"]["listeners"][1])["ResolvedRefs"] == "InvalidCertificateRef")
    k("create", "secret", "tls", "tls", f"--cert={crt}", f"--key={key}")
    k("create", "ingress", "web", "--rule=tls.test/*=web:80,tls=tls")
    trusting = ["--cacert", crt, "--connect-to", f"::{NODE_IP}:", "-w", "%{http_version} %{url_effective}"]
    eventually(lambda: curl(*trusting, "-L", "http://tls.test:8091/a?b") == "v1\n2 https://tls.test:8443/a?b")
    eventually(lambda: curl(*trusting, "https://tls.test/") == "v1\n2 https://tls.test/")
    eventually(lambda: k.get("ingress", "web")["status"]["loadBalancer"]["ingress"] == [{"ip": NODE_IP}])


def test_a_port_is_open_only_while_a_gateway_has_it(k):
    with socket.create_server(("", 8092)):
        k.apply(gateway(8092))
        eventually(lambda: reasons(k.get("gateway", "web")["status"])["Programmed"] == "PortUnavailable")
    k("wait", "gateway/web", "--for=condition=Programmed")
    assert "No route" in curl("http://localhost:8092/")
    assert NODE_IP in k("get", "gateways")
    k("delete", "gateway", "web")
    eventually(lambda: socket.create_server(("", 8092))).close()


def test_the_example_splits_as_it_says(k):
    k("apply", "-f", str(Path(__file__).parents[2] / "examples/gateway.yaml"))
    eventually(lambda: Counter(fetch("localhost", 8088) for _ in range(100)) == {"v1": 90, "v2": 10})
    assert fetch("localhost", 8088, {"X-Canary": "yes"}) == "v2"
    k("delete", "gateway", "hello")
