//! Pod links, Service rules and DNS on Linux.
