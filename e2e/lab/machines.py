"""Several machines inside `run none`: network namespaces on one bridge, with nftables for partitions."""

import os
import signal
import subprocess
from pathlib import Path
from typing import Self

BRIDGE = "machines"
SUBNET = "10.88.0"


def ip(line: str) -> None:
    subprocess.run(["ip", *line.split()], check=True)


class Program:
    """A process on a machine, which can be started again after it was killed."""

    def __init__(self, machine: "Machine", name: str, command: list[str]) -> None:
        self.machine, self.command, self.log = machine, command, machine.folder / f"{name}.log"
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen([*self.machine.prefix, *self.command], stdout=log, stderr=log, stdin=subprocess.DEVNULL)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def pause(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)


class Machine:
    def __init__(self, name: str, address: str, folder: Path) -> None:
        self.name, self.address, self.folder = name, address, folder
        self.programs: list[Program] = []
        self.prefix = ["nsenter", f"--net=/run/netns/{name}"]
        folder.mkdir()
        ip(f"netns add {name}")
        ip(f"link add to-{name} master {BRIDGE} up type veth peer name eth0 netns {name}")
        for line in ("link set lo up", f"addr add {address}/24 dev eth0", "link set eth0 up", f"route add default via {SUBNET}.1"):
            ip(f"-n {name} {line}")

    def start(self, name: str, *command: str) -> Program:
        self.programs.append(Program(self, name, list(command)))
        return self.programs[-1]

    def run(self, *command: str, stdin: str = "") -> subprocess.CompletedProcess:
        return subprocess.run([*self.prefix, *command], input=stdin, capture_output=True, text=True, timeout=120, check=False)

    def cut_off(self, *others: "Machine") -> None:
        """Drops all packets to and from the others, silently."""
        addresses = ", ".join(other.address for other in others)
        self.run("nft", "-f", "-", stdin=f"""table ip partition {{
            chain input {{ type filter hook input priority -500; ip saddr {{ {addresses} }} drop; }}
            chain output {{ type filter hook postrouting priority 500; ip daddr {{ {addresses} }} drop; }}
        }}""").check_returncode()

    def reconnect(self) -> None:
        self.run("nft", "delete", "table", "ip", "partition").check_returncode()


class Machines:
    """The caller's own namespace is on the bridge too, as the users' machine."""

    def __init__(self, folder: Path) -> None:
        assert os.environ.get("LAB_TARGET") == "none", "run this inside `lab/run none`"
        self.folder = folder
        self.all: list[Machine] = []

    def __enter__(self) -> Self:
        for line in (f"link add {BRIDGE} address 02:00:00:00:00:01 up type bridge", f"addr add {SUBNET}.1/24 dev {BRIDGE}"):
            ip(line)
        return self

    def add(self, name: str) -> Machine:
        self.all.append(Machine(name, f"{SUBNET}.{len(self.all) + 10}", self.folder / name))
        return self.all[-1]

    def __exit__(self, *_: object) -> None:
        for machine in self.all:
            for program in machine.programs:
                program.kill()
            ip(f"link delete to-{machine.name}")
            ip(f"netns delete {machine.name}")
        ip(f"link delete {BRIDGE}")


def start_etcd(machines: list[Machine], folder: Path) -> tuple[list[Program], list[str]]:
    """One member on each machine, for clients with a certificate only. Returns them, and muster's flags for them."""
    key, certificate = str(folder / "etcd.key"), str(folder / "etcd.crt")
    ca_key, ca = str(folder / "etcd-ca.key"), str(folder / "etcd-ca.crt")
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-noenc"]
    names = "subjectAltName=" + ",".join(f"IP:{machine.address}" for machine in machines)
    leaf = ["-CA", ca, "-CAkey", ca_key, "-addext", names, "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run([*new, "-subj", "/CN=ca", "-keyout", ca_key, "-out", ca], check=True, capture_output=True)
    subprocess.run([*new, "-subj", "/CN=etcd", "-keyout", key, "-out", certificate, *leaf], check=True, capture_output=True)

    peers = {machine.name: f"http://{machine.address}:2380" for machine in machines}
    urls = [f"https://{machine.address}:2379" for machine in machines]
    members = [
        machine.start(
            "etcd", "etcd", f"--name={machine.name}", f"--data-dir={machine.folder}/etcd", "--pre-vote",
            f"--listen-client-urls={url}", f"--advertise-client-urls={url}",
            f"--listen-peer-urls={peers[machine.name]}", f"--initial-advertise-peer-urls={peers[machine.name]}",
            "--initial-cluster=" + ",".join(f"{name}={peer}" for name, peer in peers.items()),
            f"--cert-file={certificate}", f"--key-file={key}", f"--trusted-ca-file={ca}", "--client-cert-auth",
        )
        for machine, url in zip(machines, urls)
    ]
    return members, [f"--etcd={','.join(urls)}", f"--etcd-ca={ca}", f"--etcd-cert={certificate}", f"--etcd-key={key}"]
