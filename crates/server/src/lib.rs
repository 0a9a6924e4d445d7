//! The Kubernetes API over TLS: authentication, RBAC, discovery, watches and streams.
