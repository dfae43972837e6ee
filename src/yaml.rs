//! Writes YAML that kubectl, kustomize and people all read the same way, and knows how kubectl reads a bare word.

use serde_json::Value;

pub fn to_string(value: &Value) -> String {
    // Folding would break base64 and CEL across lines.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(value, options).expect("JSON values are all valid YAML")
}

/// What Kubernetes' tools make of a bare word that they do not take for text, spelt as they would send it as a key.
pub fn retyped(word: &str) -> Option<String> {
    match word {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Some("true".into()),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Some("false".into()),
        "~" | "null" | "Null" | "NULL" => Some("null".into()),
        _ if word.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) => {
            let digits = word.replace('_', "").to_lowercase();
            let float = || digits.parse::<f64>().ok().filter(|float| float.is_finite()).map(|float| float as f32);
            integer(&digits).map(|whole| whole.to_string()).or_else(|| float().map(|float| float.to_string()))
        }
        _ => None,
    }
}

fn integer(text: &str) -> Option<i128> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    let bases = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let (digits, base) = bases.into_iter().find_map(|(prefix, base)| Some((digits.strip_prefix(prefix)?, base)))?;
    let size = i128::from(u64::from_str_radix(digits, base).ok()?);
    Some(if text.starts_with('-') { -size } else { size })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pairs are what kubectl 1.34 gives.
    #[test]
    fn bare_words_are_retyped_as_kubectl_does() {
        let pairs =
            "01=1 010=8 08=8 0=0 101=101 0x1f=31 0o17=15 0b11=3 1_000=1000 1e3=1000 1.10=1.1 1.5=1.5 n=false on=true";
        for (word, sent) in pairs.split(' ').filter_map(|pair| pair.split_once('=')) {
            assert_eq!(retyped(word).as_deref(), Some(sent), "{word}");
        }
        for word in ["m1", "1a", "1.2.3", "2024-01-01", "52e999", "oN", "0x", "-inf", ""] {
            assert_eq!(retyped(word), None, "{word}");
        }
    }
}
