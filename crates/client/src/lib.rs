//! Reads, follows and patches a muster or Kubernetes cluster through a kubeconfig, in the terms of `muster_model`.

mod client;
mod connection;
mod mirror;

pub use client::{Client, Flags, Scope, status_code};
pub use mirror::Mirror;
