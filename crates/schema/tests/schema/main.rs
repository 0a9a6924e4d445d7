mod apply;
mod custom;
mod decode;
mod fuzz;
mod json_path;
mod normalize;
mod patch;

use muster_schema::Schema;
use serde_json::Value;

fn pods() -> Schema {
    Schema::built_in("v1", "Pod").unwrap()
}

fn normalized(schema: &Schema, mut object: Value) -> Value {
    schema.normalize(&mut object).unwrap();
    object
}

/// The `name` of each item, joined.
fn names(list: &Value) -> String {
    list.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

/// One item for each letter.
fn named(letters: &str) -> Value {
    letters.chars().map(|letter| serde_json::json!({"name": letter.to_string()})).collect()
}
