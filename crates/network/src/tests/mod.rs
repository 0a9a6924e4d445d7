//! Each test runs in a network namespace of its own, with real packets between real pod namespaces. They need root.

mod bench;
mod dns;
mod lifecycle;
mod policy;
mod services;
