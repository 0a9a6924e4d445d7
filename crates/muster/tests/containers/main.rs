//! Real containers under the real supervisor. Each test has its own network and mount namespaces, and needs root.

mod isolation;
mod lifecycle;
mod node;
mod streams;
mod volumes;
