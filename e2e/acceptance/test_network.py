"""Services beyond the cluster IP, NetworkPolicy, and a pod's way out."""

import socket
import sys

from conftest import OUTSIDE_IP, UPLINK_IP
from harness import NODE_IP, eventually, fetch, muster_only
from test_pods import IDLE, pod, service, sh, shell, start, status

# Answers with the address that the request came from.
WHO_ASKS = r"""
trap exit TERM
mkdir -p /www/cgi-bin; hostname >/www/index.html
printf '#!/bin/sh\nprintf "Content-Type: text/plain\\n\\n$REMOTE_ADDR"' >/www/cgi-bin/who; chmod +x /www/cgi-bin/who
httpd -f -p 0.0.0.0:8080 -h /www & wait"""


def server(name="server", app="web", **container):
    probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 1}
    return pod(shell(WHO_ASKS, readinessProbe=probe, **container), name=name, labels={"app": app})


def client(name="p", **labels):
    return pod(shell(IDLE), name=name, labels=labels)


def get(k, url, name="p"):
    """The body, or nothing if no answer comes."""
    return sh(k, f"timeout 2 wget -qO- {url} || true", name)


def policy(name, app, direction, rules):
    spec = {"podSelector": {"matchLabels": {"app": app}}, "policyTypes": [direction], direction.lower(): rules}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name}, "spec": spec}


@muster_only
def test_a_pod_reaches_another_machine_under_the_nodes_address(k, outside):
    start(k, client())
    assert get(k, f"http://{OUTSIDE_IP}:8080/") == UPLINK_IP


def test_the_local_traffic_policy_keeps_the_clients_address(k, outside):
    start(k, server())
    service(k, type="NodePort")
    url = f"http://{NODE_IP}:{k.get('service', 'web')['spec']['ports'][0]['nodePort']}/cgi-bin/who"
    eventually(lambda: outside.get(url) not in ("", OUTSIDE_IP))
    service(k, type="NodePort", externalTrafficPolicy="Local")
    eventually(lambda: outside.get(url) == OUTSIDE_IP)


def test_a_service_without_a_selector_uses_the_endpoints_it_is_given(k, outside):
    start(k, client())
    manual = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db"}, "spec": {"ports": [{"port": 80}]}}
    subsets = [{"addresses": [{"ip": OUTSIDE_IP, "nodeName": "elsewhere"}], "ports": [{"port": 8080}]}]
    k.apply(manual, {"apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": "db"}, "subsets": subsets})
    address = k.get("service", "db")["spec"]["clusterIP"]
    eventually(lambda: fetch(address, 80) == UPLINK_IP)
    k("patch", "service", "db", "-p", '{"spec": {"internalTrafficPolicy": "Local"}}')
    eventually(lambda: get(k, f"http://{address}/") == "")
    k("delete", "service", "db")
    eventually(lambda: not k.items("endpoints,endpointslices"))


def test_a_udp_client_that_keeps_its_socket_follows_the_selector(k):
    def responder(name):
        """The images have no UDP server, so it borrows the lab's Python."""
        program = f"import socket; s = socket.socket(type=2); s.bind(('', 5353))\nwhile True: s.sendto(b'{name}', s.recvfrom(9)[1])"
        container = {"name": "app", "image": "busybox:1.36", "command": ["chroot", "/host", sys.executable, "-Bc", program],
                     "volumeMounts": [{"name": "host", "mountPath": "/host", "readOnly": True}]}
        return pod(container, name=name, labels={"app": name}, volumes=[{"name": "host", "hostPath": {"path": "/"}}])

    start(k, responder("old"), responder("new"))
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.settimeout(0.5)
        for app in ("old", "new"):
            address = service(k, {"app": app}, ports=[{"port": 53, "targetPort": 5353, "protocol": "UDP"}])
            eventually(lambda: udp.sendto(b"?", (address, 53)) and udp.recv(9).decode() == app)


@muster_only
def test_a_load_balancer_serves_on_the_nodes_address_once_the_port_is_free(k, outside):
    start(k, server())
    with socket.create_server(("", 8088)) as process:
        service(k, type="LoadBalancer", ports=[{"port": 8088, "targetPort": 8080}])
        eventually(lambda: any(event["reason"] == "PortInUse" for event in k.items("events")))
        process.settimeout(10)
        with socket.create_connection((NODE_IP, 8088)):
            process.accept()[0].close()
    eventually(lambda: outside.get(f"http://{NODE_IP}:8088/") == "server")
    assert [entry["ip"] for entry in k.get("service", "web")["status"]["loadBalancer"]["ingress"]] == [NODE_IP]


@muster_only
def test_a_host_port_leads_to_its_pod(k, outside):
    start(k, server(ports=[{"containerPort": 8080, "hostPort": 8089}]))
    assert outside.get(f"http://{NODE_IP}:8089/cgi-bin/who") == OUTSIDE_IP
    assert fetch(NODE_IP, 8089) == "server"
    k("delete", "pod", "server")
    eventually(lambda: socket.create_server(("", 8089))).close()


@muster_only
def test_an_external_name_is_an_alias_and_named_ports_have_srv_records(k):
    start(k, server(), client())
    address = service(k, ports=[{"name": "http", "port": 80, "targetPort": 8080}])
    domain = f"web.{k.namespace}.svc.cluster.local"
    k("create", "service", "externalname", "alias", f"--external-name={domain}")
    eventually(lambda: get(k, "http://alias/") == "server")
    assert f"80 {domain}" in sh(k, f"nslookup -type=srv _http._tcp.{domain}")
    assert domain in sh(k, f"nslookup {address}")


@muster_only
def test_an_ingress_policy_holds_from_a_pods_first_packet(k):
    k.apply(policy("friends", "web", "Ingress", [{"from": [{"podSelector": {"matchLabels": {"app": "friend"}}}]}]))
    start(k, server())
    address = service(k)
    eventually(lambda: fetch(address, 80) == "server")
    for app in ("friend", "stranger"):
        k.apply(pod(shell(f"timeout 2 wget -qO- http://{address}/ || echo nothing"), name=app, labels={"app": app}, restartPolicy="Never"))
    eventually(lambda: k("logs", "friend").split() == ["server"] and "nothing" in k("logs", "stranger").split())


@muster_only
def test_an_egress_policy_lets_through_only_what_it_names(k):
    start(k, server(), server("other", "other"), client(app="client"))
    service(k)
    eventually(lambda: get(k, "http://web/") == "server")
    to_web = {"to": [{"podSelector": {"matchLabels": {"app": "web"}}}]}
    k.apply(policy("out", "client", "Egress", [to_web]))
    eventually(lambda: get(k, "http://web/") == "")
    system = {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}}
    to_dns = {"to": [{"namespaceSelector": system, "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}}}],
              "ports": [{"port": 53, "protocol": "UDP"}]}
    k.apply(policy("out", "client", "Egress", [to_web, to_dns]))
    eventually(lambda: get(k, "http://web/") == "server")
    assert get(k, f"http://{status(k, 'other')['podIP']}:8080/") == ""
