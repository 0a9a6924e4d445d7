"""Several machines inside `run none`: namespaces on one bridge, with nftables for partitions."""

import os
import signal
import subprocess
import time
from pathlib import Path
from typing import Self

BRIDGE = "machines"
SUBNET = "10.88.0"
SPACES = ["--net", "--uts", "--mount", "--pid"]
MIRROR = f"--registry-mirror=docker.io=http://{SUBNET}.1:5000"


def ip(line: str) -> None:
    subprocess.run(["ip", *line.split()], check=True)


def child_of(process: subprocess.Popen) -> int:
    """The one child that the process has or is about to have."""
    while process.poll() is None:
        if children := Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
            return int(children[0])
        time.sleep(0.01)
    raise ProcessLookupError(process.args)


class Program:
    """A process on a machine, which can be started again after it was killed."""

    def __init__(self, machine: "Machine", name: str, command: list[str]) -> None:
        self.machine, self.command, self.log = machine, command, machine.folder / f"{name}.log"
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen([*self.machine.prefix, *self.command], stdout=log, stderr=log, stdin=subprocess.DEVNULL)

    def send(self, number: signal.Signals) -> None:
        """The process that was started is nsenter, which waits for the program, and stops when that does."""
        if self.process.poll() is None:
            os.kill(child_of(self.process), number)
            if number != signal.SIGSTOP:
                self.process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        self.process.wait()

    def pause(self) -> None:
        self.send(signal.SIGSTOP)

    def resume(self) -> None:
        self.send(signal.SIGCONT)


class Machine:
    """It has its own network, host name, mounts and processes, and shares the files."""

    def __init__(self, name: str, address: str, folder: Path) -> None:
        self.name, self.address, self.folder = name, address, folder
        self.programs: list[Program] = []
        folder.mkdir()
        self.boot()

    def boot(self) -> None:
        setup = f"hostname {self.name}; mount -t tmpfs none /run; mount --make-rshared /; echo up; sleep infinity & wait"
        self.init = subprocess.Popen(["unshare", *SPACES, "--fork", "--mount-proc", "bash", "-ec", setup], stdout=subprocess.PIPE,
                                     stderr=subprocess.DEVNULL)
        assert self.init.stdout and self.init.stdout.readline() == b"up\n"
        init = child_of(self.init)
        self.prefix = ["nsenter", f"--target={init}", *SPACES]
        ip(f"link add to-{self.name} master {BRIDGE} up type veth peer name eth0 address {self.mac()} netns {init}")
        lines = ["link set lo up", f"addr add {self.address}/24 dev eth0", "link set eth0 up", f"route add default via {SUBNET}.1"]
        self.run("ip", "-batch", "-", stdin="\n".join(lines)).check_returncode()

    def mac(self) -> str:
        return f"02:00:00:00:01:{int(self.address.rpartition('.')[2]):02x}"

    def kill(self) -> None:
        """As a power cut: its cable goes dead, and then every process ends."""
        if self.init.poll() is None:
            ip(f"link delete to-{self.name}")
            for program in self.programs:
                program.kill()
            os.kill(child_of(self.init), signal.SIGKILL)
            self.init.communicate()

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
    """The caller's own namespace is on the bridge too, as the users' machine and the registry."""

    def __init__(self, folder: Path) -> None:
        assert os.environ.get("LAB_TARGET") == "none", "run this inside `lab/run none`"
        self.folder = folder
        self.all: list[Machine] = []

    def __enter__(self) -> Self:
        for line in (f"link add {BRIDGE} address 02:00:00:00:00:01 up type bridge", f"addr add {SUBNET}.1/24 dev {BRIDGE}"):
            ip(line)
        serve = ["docker-registry", "serve", f"{os.environ['LAB_DIR']}/registry.yaml"]
        self.registry = subprocess.Popen(serve, env=os.environ | {"REGISTRY_HTTP_ADDR": f"{SUBNET}.1:5000"}, stderr=subprocess.DEVNULL)
        return self

    def add(self, name: str) -> Machine:
        self.all.append(Machine(name, f"{SUBNET}.{len(self.all) + 10}", self.folder / name))
        return self.all[-1]

    def __exit__(self, *_: object) -> None:
        for machine in self.all:
            machine.kill()
        self.registry.kill()
        self.registry.wait()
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
