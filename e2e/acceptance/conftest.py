import subprocess
import sys

import pytest
from harness import NODE_IP

OUTSIDE_IP, UPLINK_IP = "10.78.0.2", "10.78.0.1"


class Outside:
    """A second machine, which has no route to the pods."""

    def __init__(self, pid):
        self.prefix = ["nsenter", f"--net=/proc/{pid}/ns/net"]

    def get(self, url):
        return subprocess.run([*self.prefix, "curl", "-sm2", url], capture_output=True, text=True, check=False).stdout.strip()


@pytest.fixture
def outside():
    """It answers on port 8080 with the address that asked."""
    program = """
import socket
listener = socket.create_server(("", 8080))
print(flush=True)
while True:
    connection, (address, _) = listener.accept()
    connection.recv(4096)
    connection.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n" + address.encode())
    connection.close()
"""
    process = subprocess.Popen(["unshare", "--net", sys.executable, "-c", program], stdout=subprocess.PIPE)
    process.stdout.readline()
    machine = Outside(process.pid)
    near = f"link add outside0 type veth peer name eth0 netns {process.pid}\naddr add {UPLINK_IP}/24 dev outside0\nlink set outside0 up"
    far = f"addr add {OUTSIDE_IP}/24 dev eth0\nlink set eth0 up\nroute add {NODE_IP} via {UPLINK_IP}"
    subprocess.run(["ip", "-batch", "-"], input=near, text=True, check=True)
    subprocess.run([*machine.prefix, "ip", "-batch", "-"], input=far, text=True, check=True)
    yield machine
    subprocess.run(["ip", "link", "delete", "outside0"], check=True)
    process.kill()
    process.wait()
