//! From text to JSON values, one for each YAML or JSON document, with scalars typed as kubectl would type them.

use std::{borrow::Cow, collections::HashSet, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::{Budget, NonFiniteFloatPolicy, Options, budget::BudgetBreach};

use super::{
    MAX_FILE_BYTES,
    lines::{self, Places},
};

/// Limits nesting to protect the stack. It is twice the depth of the deepest CRD that we know.
const MAX_DEPTH: usize = 64;
/// Stops a file whose aliases expand exponentially. It still lets every node of a hundred large clusters use an anchor.
const MAX_ALIASED_VALUES: usize = 500_000;

/// A line, and what is wrong there.
type Problem = (usize, String);

pub(super) fn parse(text: &str) -> Result<(Vec<Value>, Places<'_>), Problem> {
    // JSON is YAML, but its own parser is many times faster, and takes one object after another as `jq` prints them.
    let json_problem = match text.trim_start().starts_with(['{', '[']).then(|| parse_json(text)) {
        Some(Ok(parsed)) => return Ok(parsed),
        Some(Err(problem)) => Some(problem),
        None => None,
    };
    match parse_yaml(text) {
        Ok(values) => Ok((values, Places::Yaml(text))),
        Err(yaml_problem) => {
            // YAML may start with a brace too, but seldom with a quoted key, and JSON has no `---`.
            let is_json =
                text.trim_start_matches(['{', '[', ' ', '\t', '\r', '\n']).starts_with('"') && !text.contains("\n---");
            Err(with_hint(text, json_problem.filter(|_| is_json).unwrap_or(yaml_problem)))
        }
    }
}

/// Text pasted from a web page has spaces that no editor shows to be different. The parser trips on that line or the next.
fn with_hint(text: &str, (line, message): Problem) -> Problem {
    match (1..).zip(text.lines()).take(line).find(|(number, text)| number + 1 >= line && text.contains('\u{a0}')) {
        Some((line, _)) => (line, format!("{message}; this line has a no-break space, so type its spaces again")),
        None => (line, message),
    }
}

/// A bare MAC such as 52540012e999 looks like a float that is too large. kubectl keeps it as text, and the parser
/// can only refuse it or make it `.inf`, so we quote what it refuses.
fn parse_yaml(text: &str) -> Result<Vec<Value>, Problem> {
    /// Limits how many values are quoted, since each costs another pass over the file.
    const MAX_QUOTED: usize = 32;
    let mut text = Cow::Borrowed(text);
    let mut quoted = 0;
    loop {
        let mut options = yaml_options();
        options.non_finite_float_policy = NonFiniteFloatPolicy::Reject;
        let error = match serde_saphyr::from_multiple_with_options(&text, options) {
            Ok(values) => return Ok(values),
            Err(error) => error,
        };
        let serde_saphyr::Error::NonFiniteFloat { value, location } = &error else { return Err(yaml_problem(&error)) };
        let start = text.char_indices().nth(location.span().offset() as usize).map(|(start, _)| start);
        match start.filter(|&start| quoted < MAX_QUOTED && text[start..].starts_with(value)) {
            Some(start) => text.to_mut().replace_range(start..start + value.len(), &format!("'{value}'")),
            None => return Err((location.line() as usize, format!("put `{value}` in quotes"))),
        }
        quoted += 1;
    }
}

fn parse_json(text: &str) -> Result<(Vec<Value>, Places<'_>), Problem> {
    let problem = |error: serde_json::Error| {
        if error.to_string().contains("recursion limit") {
            return (error.line(), "nested deeper than the limit of 127 levels for JSON".into());
        }
        let position = format!(" at line {} column {}", error.line(), error.column());
        (error.line(), format!("not valid JSON: {}", error.to_string().trim_end_matches(&position)))
    };
    serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<UniqueKeys>, _>>().map_err(problem)?;
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut values, mut spans, mut start) = (Vec::new(), Vec::new(), 0);
    while let Some(value) = stream.next() {
        values.push(value.map_err(problem)?);
        spans.push(start..stream.byte_offset());
        start = stream.byte_offset();
    }
    Ok((values, lines::Places::Json(text, spans)))
}

pub(super) fn yaml_options() -> Options {
    // The size of the file bounds whatever is not an alias, so only depth and aliases need limits of their own.
    let mut budget = Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.max_total_scalar_bytes = MAX_FILE_BYTES as usize;
    budget.enforce_alias_anchor_ratio = false;
    for count in [
        &mut budget.max_events,
        &mut budget.max_nodes,
        &mut budget.max_documents,
        &mut budget.max_aliases,
        &mut budget.max_anchors,
        &mut budget.max_merge_keys,
        &mut budget.max_total_comment_bytes,
    ] {
        *count = usize::MAX;
    }
    let mut options = Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_ALIASED_VALUES;
    options.emit_comments = false;
    options.with_snippet = false;
    options.legacy_octal_numbers = true;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options
}

fn yaml_problem(error: &serde_saphyr::Error) -> Problem {
    use serde_saphyr::Error::*;
    let line = error.location().map_or(1, |location| location.line() as usize);
    let text = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let mut cause = error.without_snippet();
    while let AliasError { error, .. } = cause {
        cause = error;
    }
    let is_deep =
        matches!(cause, Budget { breach: BudgetBreach::Depth { .. }, .. }) || text.contains("recursion limit");
    let message = match cause {
        _ if is_deep => format!("nested deeper than the limit of {MAX_DEPTH} levels"),
        Budget { .. } | AliasReplayLimitExceeded { .. } => {
            format!("YAML aliases expand past the limit of {MAX_ALIASED_VALUES} values or {} MiB", MAX_FILE_BYTES >> 20)
        }
        DuplicateMappingKey { key, .. } => format!(
            "{}; remove one, or put `---` between two objects",
            written_twice(key.as_deref().unwrap_or_default())
        ),
        NullIntoString { .. } => "a key is empty or reads as null; put it in quotes".into(),
        _ => {
            format!("not valid YAML: {}", text.rsplit_once(" at line ").map_or(&*text, |(what, _)| what))
        }
    };
    (line, message)
}

fn written_twice(key: &str) -> String {
    format!("the key `{key}` is written twice")
}

/// Any JSON value with no repeated key. `Value` would keep the last one and say nothing.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let mut keys = HashSet::new();
        while let Some(key) = map.next_key::<String>()? {
            if let Some(repeated) = keys.replace(key) {
                return Err(de::Error::custom(written_twice(&repeated)));
            }
            map.next_value::<Self>()?;
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    lines::visit_scalars!(Self);
}
