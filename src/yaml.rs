//! Writes YAML that kubectl, kustomize and people all read the same way.

use serde_json::Value;

pub fn to_string(value: &Value) -> String {
    // Folding would break base64 and CEL across lines.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(value, options).expect("JSON values are all valid YAML")
}
