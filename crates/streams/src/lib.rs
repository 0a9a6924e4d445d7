//! Logs, exec, attach and port-forward: what a node offers, and kubectl's wire protocols for it.
