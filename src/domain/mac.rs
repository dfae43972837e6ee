//! MAC addresses, compared as numbers so that spelling never matters.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An Ethernet address that can name one machine. It prints as lower-case colon hex.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mac([u8; 6]);

/// Why some text is not a usable MAC address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum MacError {
    #[error("is not a MAC address; write six pairs of hex digits, such as \"02:00:00:00:00:01\"")]
    Malformed,
    #[error("is the all-zero or broadcast address, which names no machine; write the MAC of the machine's own NIC")]
    Reserved,
}

impl Mac {
    /// The multicast bit is allowed: resources in the field have it set.
    pub fn new(octets: [u8; 6]) -> Result<Self, MacError> {
        if octets == [0; 6] || octets == [0xff; 6] { Err(MacError::Reserved) } else { Ok(Self(octets)) }
    }

    /// Reads colons, dashes, Cisco dots or bare digits, in either case, with white space around them.
    pub fn from_ascii(text: &[u8]) -> Result<Self, MacError> {
        let text = text.trim_ascii();
        let (pair_offsets, separator_offsets): ([usize; 6], &[usize]) = match text {
            [_, _, b':' | b'-', ..] if text.len() == 17 => ([0, 3, 6, 9, 12, 15], &[2, 5, 8, 11, 14]),
            [_, _, _, _, b'.', ..] if text.len() == 14 => ([0, 2, 5, 7, 10, 12], &[4, 9]),
            _ if text.len() == 12 => ([0, 2, 4, 6, 8, 10], &[]),
            _ => return Err(MacError::Malformed),
        };
        if separator_offsets.iter().any(|&at| text[at] != text[separator_offsets[0]]) {
            return Err(MacError::Malformed);
        }
        let digit = |at: usize| char::from(text[at]).to_digit(16).map(|d| d as u8).ok_or(MacError::Malformed);
        let mut octets = [0; 6];
        for (octet, at) in octets.iter_mut().zip(pair_offsets) {
            *octet = digit(at)? << 4 | digit(at + 1)?;
        }
        Self::new(octets)
    }

    pub fn octets(self) -> [u8; 6] {
        self.0
    }
}

impl FromStr for Mac {
    type Err = MacError;

    fn from_str(text: &str) -> Result<Self, MacError> {
        Self::from_ascii(text.as_bytes())
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

impl fmt::Debug for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl Serialize for Mac {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Mac {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(|error| serde::de::Error::custom(format!("{text:?} {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_address() {
        for text in ["02:ab:cd:ef:00:01", "02-AB-CD-EF-00-01", "02ab.cdef.0001", "02ABcdef0001", " 02:ab:cd:ef:00:01\t"]
        {
            assert_eq!(text.parse::<Mac>().unwrap().to_string(), "02:ab:cd:ef:00:01", "{text}");
        }
    }

    #[test]
    fn near_misses_are_malformed() {
        for text in [
            "",
            "02:ab:cd:ef:00",
            "02:ab-cd:ef:00:01",
            "02:ab:cd:ef:00:0g",
            "+2abcdef0001",
            "02ab.cdef:0001",
            "é2abcdef001",
        ] {
            assert_eq!(text.parse::<Mac>(), Err(MacError::Malformed), "{text}");
        }
    }

    #[test]
    fn only_zero_and_broadcast_are_reserved() {
        assert_eq!("00:00:00:00:00:00".parse::<Mac>(), Err(MacError::Reserved));
        assert_eq!("FFFF.FFFF.FFFF".parse::<Mac>(), Err(MacError::Reserved));
        assert!("01:00:5e:00:00:01".parse::<Mac>().is_ok());
    }
}
