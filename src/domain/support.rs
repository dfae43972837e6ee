//! Which Kubernetes versions get fixes from upstream, and which we have checked. `docs/versions.md` has the same table.

use k8s_openapi::jiff::{
    civil::{Date, date},
    tz::Offset,
};

use super::Version;

/// Each minor version that an installer installs and that we have checked, oldest first, with its end of life.
const CHECKED: [(Minor, Date); 6] = [
    (Minor(1, 20), date(2022, 2, 28)),
    (Minor(1, 33), date(2026, 6, 28)),
    (Minor(1, 34), date(2026, 10, 27)),
    (Minor(1, 35), date(2027, 2, 28)),
    (Minor(1, 36), date(2027, 6, 28)),
    (Minor(1, 37), date(2027, 10, 28)),
];

/// A version without its patch number. Upstream supports all of its patches alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Minor(pub u16, pub u16);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Support {
    /// `until` is the first second after its last day, in UTC.
    Maintained {
        until: i64,
    },
    /// A version between two of the table has no date, but has ended if the later one has.
    Ended {
        on: Option<Date>,
    },
    Unchecked {
        newest: Minor,
    },
}

impl Minor {
    /// `now` is in seconds since the epoch.
    pub fn support(self, now: i64) -> Support {
        let Some(&(listed, last_day)) = CHECKED.iter().find(|(listed, _)| self <= *listed) else {
            return Support::Unchecked { newest: CHECKED[CHECKED.len() - 1].0 };
        };
        let last_second = Offset::UTC.to_timestamp(last_day.at(23, 59, 59, 0)).expect("the table's dates are in range");
        match last_second.as_second() + 1 {
            until if now < until => Support::Maintained { until },
            _ => Support::Ended { on: (listed == self).then_some(last_day) },
        }
    }
}

impl From<Version> for Minor {
    fn from(version: Version) -> Self {
        Self(version.major, version.minor)
    }
}

impl std::fmt::Display for Minor {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_docs_have_this_table() {
        let rows = include_str!("../../docs/versions.md").lines().filter(|line| line.starts_with("| 1."));
        let documented = rows.map(|row| Vec::from_iter(row.split('|').map(str::trim))[1..3].join(" "));
        assert_eq!(Vec::from_iter(documented), CHECKED.map(|(minor, end)| format!("{minor} {end}")));
    }

    #[test]
    fn the_table_is_in_order() {
        assert!(CHECKED.is_sorted_by(|older, newer| older.0 < newer.0 && older.1 < newer.1));
    }
}
