//! Finds the line of a value. Only a file with a fault needs that, so only such a file is parsed a second time.

use std::{fmt, ops::Range};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

use super::documents::yaml_options;
use crate::crd::schema::Step;

/// The text that documents were parsed from.
pub(super) enum Places<'a> {
    Yaml(&'a str),
    /// JSON text with the byte range of each document. A series of JSON objects is not YAML, so each is parsed alone.
    Json(&'a str, Vec<Range<usize>>),
}

/// The values inside a value, each with the line of its key.
#[derive(Default)]
struct Outline(Vec<(Step, usize, Outline)>);

/// Each document's outline, with its first line and the number of lines before the text that it was parsed from.
pub(super) struct Lines(Vec<(Outline, usize, usize)>);

impl Places<'_> {
    pub fn outline(&self) -> Lines {
        let parse = |text: &str, lines_before: usize| -> Vec<_> {
            let documents: Vec<Spanned<Outline>> =
                serde_saphyr::from_multiple_with_options(text, yaml_options()).unwrap_or_default();
            documents
                .into_iter()
                .map(|document| (line(&document), document.value))
                .map(|(first, outline)| (outline, first, lines_before))
                .collect()
        };
        match self {
            Self::Yaml(text) => Lines(parse(text, 0)),
            Self::Json(text, spans) => {
                let mut lines_before = 0;
                let document = |span: &Range<usize>| {
                    let (part, before) = (&text[span.clone()], lines_before);
                    lines_before += line_at(part.as_bytes(), part.len()) - 1;
                    parse(part, before).pop().unwrap_or((Outline::default(), 1, before))
                };
                Lines(spans.iter().map(document).collect())
            }
        }
    }
}

impl Lines {
    /// The line of the value at `path`, or of as much of the path as exists. The first step chooses the document.
    pub fn find(&self, path: &[Step]) -> usize {
        let [Step::Index(document), steps @ ..] = path else { return 1 };
        let Some((outline, line, lines_before)) = self.0.get(*document) else { return 1 };
        let (mut outline, mut line) = (outline, line);
        for step in steps {
            let Some((_, inner_line, inner)) = outline.0.iter().find(|(inner_step, ..)| inner_step == step) else {
                break;
            };
            (outline, line) = (inner, inner_line);
        }
        lines_before + line
    }
}

pub(super) fn line_at(text: &[u8], offset: usize) -> usize {
    memchr::memchr_iter(b'\n', &text[..offset]).count() + 1
}

fn line<T>(spanned: &Spanned<T>) -> usize {
    spanned.defined.line() as usize
}

/// The methods of a visitor that gives `$value` for every scalar.
macro_rules! visit_scalars {
    ($value:expr) => {
        $crate::input::lines::visit_scalars!($value; visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64),
            visit_str(&str), visit_unit(), visit_none());
    };
    ($value:expr; $($method:ident($($scalar:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $scalar)?) -> Result<Self::Value, E> {
            Ok($value)
        })*
    };
}
pub(super) use visit_scalars;

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<Spanned<String>, Self>()? {
            let line = line(&key);
            self.0.push((Step::Key(key.value), line, value));
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((Step::Index(self.0.len()), line(&item), item.value));
        }
        Ok(self)
    }

    visit_scalars!(Self::default());
}
