//! Makes writes durable in groups, and tells watchers of them.
