//! Logs, exec, attach and port-forward: what a node offers, and kubectl's wire protocols for it.
//!
//! WebSocket channels and SPDY streams both become `Channel`s, so exec and port-forward are each written once.

mod channel;
mod forward;
mod handshake;
mod pods;
mod process;
mod spdy;
#[cfg(test)]
mod tests;
mod websocket;

pub use channel::Connection;
pub use forward::forward_ports;
pub use handshake::{Protocol, Purpose, handshake};
pub use pods::{Duplex, LogOptions, Opened, PodStreams, Process, Reader, Stdio, TerminalSize, Writer};
pub use process::connect_process;
