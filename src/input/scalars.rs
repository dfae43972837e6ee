//! Where kubectl and our YAML parser read a bare word differently, so that a plan would not be of what is applied.

use std::collections::HashSet;

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use crate::yaml::retyped;

/// Makes whole numbers of `22.0` and `08`, as kubectl does, and collects the keys that it would change if they are bare.
pub(super) fn read_as_kubectl(value: &mut Value, keys_to_quote: &mut HashSet<String>) {
    match value {
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < i64::MAX as f64);
            whole.into_iter().for_each(|whole| *number = (whole as i64).into());
        }
        Value::Array(items) => items.iter_mut().for_each(|item| read_as_kubectl(item, keys_to_quote)),
        Value::Object(fields) => {
            for (key, inner) in fields {
                keys_to_quote.extend(retyped(key).filter(|sent| sent != key).map(|_| key.clone()));
                read_as_kubectl(inner, keys_to_quote);
            }
        }
        _ => {}
    }
}

/// The line of each of these keys that is written bare, with what to do about it.
pub(super) fn bare_keys(text: &str, keys: &HashSet<String>) -> Vec<(usize, String)> {
    if keys.is_empty() {
        return Vec::new();
    }
    // For each open map, whether a key comes next. A list has `None`.
    let (mut open, mut found) = (Vec::<Option<bool>>::new(), Vec::new());
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let opens = match &event {
            Event::MappingStart(..) => Some(Some(true)),
            Event::SequenceStart(..) => Some(None),
            Event::Scalar(..) | Event::Alias(_) => None,
            Event::MappingEnd | Event::SequenceEnd => {
                open.pop();
                continue;
            }
            _ => continue,
        };
        let is_key = open.last_mut().and_then(Option::as_mut).is_some_and(|next| std::mem::replace(next, !*next));
        open.extend(opens);
        if let Event::Scalar(key, ScalarStyle::Plain, _, None) = event
            && let Some(sent) = retyped(&key).filter(|_| is_key && keys.contains(&*key))
        {
            found.push((
                span.start.line(),
                format!("kubectl reads the key `{key}` as {sent}; write \"{key}\", in quotes"),
            ));
        }
    }
    found
}
