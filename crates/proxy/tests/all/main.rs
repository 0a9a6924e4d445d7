//! The proxy between real sockets on the loopback.

mod bad_input;
mod bench;
mod protocols;
mod routing;
mod slow_clients;
