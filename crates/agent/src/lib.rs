//! This machine as a node: drives the pod lifecycle with the real runtime and network.
