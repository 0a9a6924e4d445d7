//! Controllers that keep the cluster tidy: garbage collection, namespaces, accounts and expiry.
