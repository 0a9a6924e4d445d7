//! Pulls from a mock registry, and imports. Unpacking keeps owners and makes whiteouts, so these tests need root.

mod fixtures;
mod imports;
mod pulls;
