//! Kubernetes' own descriptions of its types, for `kubectl explain`.
//!
//! This is a crate of its own so that no edit elsewhere runs its build script again.

use std::io::BufReader;

use flate2::read::DeflateDecoder;
use serde_json::Value;

/// Maps the OpenAPI name of each type to the texts of its fields, with its own under `""`. Inflated on every call.
pub fn descriptions() -> Value {
    let deflated: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptions.deflate"));
    serde_json::from_reader(BufReader::new(DeflateDecoder::new(deflated))).expect("the build script wrote it")
}

#[cfg(test)]
mod tests {
    #[test]
    fn describes_types_and_their_fields() {
        let strategy = &super::descriptions()["io.k8s.api.apps.v1.RollingUpdateDeployment"];
        assert!(strategy[""].is_string() && strategy["maxSurge"].is_string());
    }
}
