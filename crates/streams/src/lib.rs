//! Logs, exec, attach and port-forward: what a node offers, and kubectl's wire protocols for it.

mod pods;

pub use pods::{Duplex, LogOptions, Opened, PodStreams, Process, Reader, Stdio, TerminalSize, Writer};
