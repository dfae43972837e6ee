use std::{fmt, str::FromStr};

use regex_lite::Regex;
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// A release of Kubernetes, etcd or containerd: major, minor and patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    /// The first version in a text such as `v1.34.3-dirty`, `1:1.6.20~ds1-1` or `etcd:3.5.21-0`.
    pub fn find(text: &str) -> Option<Self> {
        Regex::new(r"\d+\.\d+\.\d+").ok()?.find(text)?.as_str().parse().ok()
    }

    pub fn minor(self) -> (u32, u32) {
        (self.0, self.1)
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split('.').map(str::parse).collect::<Result<Vec<_>, _>>().as_deref() {
            Ok(&[major, minor, patch]) => Ok(Self(major, minor, patch)),
            _ => Err(format!("{text:?} is not a version such as 1.34.3")),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{}.{}", self.0, self.1, self.2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_found_in_what_programs_and_packages_call_themselves() {
        for text in
            ["v1.6.20-dirty", "1:1.6.20~ds1-1+b1", "containerd github.com/containerd/containerd/v2 1.6.20 1.2.3"]
        {
            assert_eq!(Version::find(text), Some(Version(1, 6, 20)), "{text}");
        }
        assert_eq!(Version::find("(none)"), None);
        assert!("1.34".parse::<Version>().is_err() && "1.34.99999999999".parse::<Version>().is_err());
    }
}
