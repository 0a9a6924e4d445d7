pub fn of(_: &crate::Kind, _: &serde_json::Value) -> Vec<String> {
    Vec::new()
}
