//! Endpoints, and what Services and policies ask of a node's network.
