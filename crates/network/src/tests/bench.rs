use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::Ipv4Net;
use muster_model::{Behaviour, Event, Ledger, Ref, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::kernel::inside;
use crate::kernel::netlink::{Requests, Socket};
use crate::kernel::routing::{End, LOOPBACK, Route};
use crate::{Error, Network, Settings};

pub const NODE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// Another machine, which is the node's default route.
pub const OUTSIDE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Moves the calling thread, and those that it starts later, into a new network namespace.
#[allow(unsafe_code)]
fn enter_new_namespace() -> Arc<OwnedFd> {
    // SAFETY: only sharing the descriptor table makes `unshare` unsafe, and that stays shared.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNET) }.expect("these tests need root");
    Arc::new(File::open("/proc/thread-self/ns/net").unwrap().into())
}

pub fn new_namespace() -> Arc<OwnedFd> {
    std::thread::spawn(enter_new_namespace).join().unwrap()
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "it never came true");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A network namespace and its address.
#[derive(Clone)]
pub struct Host {
    pub namespace: Arc<OwnedFd>,
    pub address: Ipv4Addr,
}

impl Host {
    pub fn run<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        inside(self.namespace.as_fd(), work)
    }

    /// Answers each connection with `name` and the client's address.
    pub fn serve(&self, port: u16, name: &str) {
        let (listener, name) = (self.run(|| TcpListener::bind(("0.0.0.0", port))).unwrap(), name.to_owned());
        std::thread::spawn(move || {
            while let Ok((mut stream, client)) = listener.accept() {
                io::Write::write_all(&mut stream, format!("{name} {}", client.ip()).as_bytes()).ok();
            }
        });
    }

    pub fn connect(&self, to: &str, patience: Duration) -> io::Result<TcpStream> {
        self.run(|| TcpStream::connect_timeout(&to.parse::<SocketAddr>().unwrap(), patience))
    }

    /// The server's name and the address that it saw.
    pub fn ask(&self, to: &str) -> Result<String, ErrorKind> {
        self.connect(to, PATIENCE).and_then(io::read_to_string).map_err(|error| error.kind())
    }

    /// The distinct names of the servers that answer 80 connections.
    pub fn servers(&self, to: &str) -> String {
        let names = (0..80).map(|_| self.ask(to).unwrap().split(' ').next().unwrap().to_owned());
        names.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    pub fn is_ignored_by(&self, to: &str) -> bool {
        self.connect(to, Duration::from_millis(100)).is_err_and(|error| error.kind() == ErrorKind::TimedOut)
    }
}

#[derive(Clone)]
pub struct Pod {
    pub object: Ref,
    pub host: Host,
}

impl std::ops::Deref for Pod {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl Pod {
    pub fn at(&self, port: u16) -> String {
        format!("{}:{port}", self.address)
    }

    pub fn endpoint(&self) -> Value {
        json!({"addresses": [self.address], "nodeName": "node"})
    }
}

pub struct Bench {
    pub network: Option<Network>,
    pub ledger: Ledger,
    pub node: Host,
    pub outside: Host,
    pub events: Arc<Mutex<Vec<Event>>>,
    pub runtime: Runtime,
    pub folder: TempDir,
}

fn configure(address: Ipv4Addr, route: Ipv4Net, via: Ipv4Addr) -> io::Result<()> {
    let mut routing = Socket::open(None)?;
    let link = routing.link("uplink")?.index;
    let mut requests = Requests::default();
    requests.raise_link(LOOPBACK).raise_link(link).add_address(link, address, libc::RT_SCOPE_UNIVERSE);
    routing.execute(requests.add_route(Route {
        destination: route,
        link: Some(link),
        gateway: Some(via),
        ..Route::default()
    }))
}

impl Bench {
    /// A node and the machine outside, without muster.
    pub fn bare() -> Self {
        let node = Host { namespace: enter_new_namespace(), address: NODE };
        std::fs::write("/proc/sys/net/ipv4/ip_forward", "0").unwrap();
        let outside = Host { namespace: new_namespace(), address: OUTSIDE };
        let end = |last| End { name: "uplink", mac: [2, 0, 0, 0, 0, last] };
        let mut pair = Requests::default();
        Socket::open(None).unwrap().execute(pair.add_veth(end(1), end(2), outside.namespace.as_fd(), 1400)).unwrap();
        configure(NODE, Ipv4Net::default(), OUTSIDE).unwrap();
        outside.run(|| configure(OUTSIDE, Ipv4Net::default(), NODE)).unwrap();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let folder = tempfile::tempdir().unwrap();
        Self { network: None, ledger: Ledger::default(), node, outside, events: Arc::default(), runtime, folder }
    }

    pub fn new() -> Self {
        let mut bench = Self::bare();
        bench.restart();
        bench
    }

    pub fn start(&self, folder: &TempDir) -> Result<Network, Error> {
        let (_entered, events) = (self.runtime.enter(), self.events.clone());
        let report = Box::new(move |event| events.lock().push(event));
        let settings = Settings {
            data_dir: folder.path().into(),
            node_name: "node".into(),
            address: None,
            behaviour: Behaviour::MUSTER,
            report,
        };
        Network::start(settings, self.ledger.state())
    }

    pub fn restart(&mut self) {
        self.network = None;
        self.ledger.take_changes();
        self.network = Some(self.start(&self.folder).unwrap());
    }

    pub fn network(&self) -> &Network {
        self.network.as_ref().unwrap()
    }

    /// Returns when the kernel has every change so far.
    pub fn settle(&mut self) {
        let changes = self.ledger.take_changes();
        self.network().observe(self.ledger.state(), &changes);
        let nobody = muster_model::Object::encode(Resource::Pods, json!({"metadata": {"uid": "nobody"}}), 0);
        self.runtime.block_on(self.network().withdraw(&nobody));
    }

    /// Stores an object without telling the network.
    pub fn store(&mut self, resource: Resource, name: &str, mut object: Value) -> Ref {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        for (field, value) in [("name", name), ("namespace", namespace), ("uid", &format!("{namespace}-{name}"))] {
            object["metadata"][field] = value.into();
        }
        self.ledger.put(resource, object)
    }

    pub fn put(&mut self, resource: Resource, name: &str, object: Value) -> Ref {
        let object = self.store(resource, name, object);
        self.settle();
        object
    }

    pub fn remove(&mut self, object: &Ref) {
        self.ledger.remove(object);
        self.settle();
    }

    pub fn attach(&self, object: Ref, namespace: Arc<OwnedFd>) -> Pod {
        let address = self.runtime.block_on(self.network().attach(&object, namespace.clone())).unwrap();
        Pod { object, host: Host { namespace, address } }
    }

    pub fn pod_with(&mut self, name: &str, mut object: Value) -> Pod {
        object["spec"]["nodeName"] = "node".into();
        let object = self.put(Resource::Pods, name, object);
        self.attach(object, new_namespace())
    }

    /// A pod with the label `app=name`, that answers on port 8080.
    pub fn pod(&mut self, name: &str) -> Pod {
        let pod = self.pod_with(name, json!({"metadata": {"labels": {"app": name}}}));
        pod.serve(8080, name);
        pod
    }

    /// A Service at 10.96.0.50:80, as far as `extra` does not say otherwise.
    pub fn service(&mut self, name: &str, extra: Value) -> Ref {
        let mut spec = json!({"clusterIP": "10.96.0.50", "ports": [{"port": 80}]});
        extra.as_object().unwrap().iter().for_each(|(field, value)| spec[field] = value.clone());
        let status = json!({"loadBalancer": {"ingress": [{"ip": NODE}]}});
        self.put(Resource::Services, name, json!({"spec": spec, "status": status}))
    }

    /// The Service's endpoints, on TCP and UDP port 8080.
    pub fn endpoints(&mut self, service: &str, endpoints: impl IntoIterator<Item = Value>) -> Ref {
        let slice = json!({
            "metadata": {"labels": {"kubernetes.io/service-name": service}}, "addressType": "IPv4",
            "ports": [{"port": 8080}, {"name": "udp", "protocol": "UDP", "port": 8080}],
            "endpoints": endpoints.into_iter().collect::<Vec<_>>(),
        });
        self.put(Resource::EndpointSlices, service, slice)
    }
}
