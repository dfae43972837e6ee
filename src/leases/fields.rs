//! Lines, numbers and addresses, as every lease format writes them.

use std::net::IpAddr;

use super::Stop;
use crate::domain::Mac;

/// A line that is not blank, without the white space around it.
pub(super) struct Line<'a> {
    pub text: &'a [u8],
    pub at: usize,
    /// False for a last line with no newline, which the server may still be writing.
    pub terminated: bool,
}

impl Line<'_> {
    /// Reports a bad field. If the line has no newline yet, it is only unfinished, since the server may be writing it.
    pub fn stop(&self, expected: &'static str, field: &[u8]) -> Stop {
        if !self.terminated {
            return Stop::Unfinished { at: self.at };
        }
        let offset = field.first().and_then(|first| self.text.element_offset(first)).unwrap_or(0);
        Stop::Malformed { at: self.at + offset, expected }
    }
}

/// The lines that are not comments.
pub(super) fn lines(text: &[u8]) -> impl Iterator<Item = Line<'_>> {
    all_lines(text).filter(|line| !line.text.starts_with(b"#"))
}

pub(super) fn all_lines(text: &[u8]) -> impl Iterator<Item = Line<'_>> {
    let mut next = 0;
    memchr::memchr_iter(b'\n', text).chain([text.len()]).filter_map(move |end| {
        let line = text[std::mem::replace(&mut next, end + 1)..end].trim_ascii_start();
        let (at, terminated) = (end - line.len(), end < text.len());
        (!line.is_empty()).then(|| Line { text: line.trim_ascii_end(), at, terminated })
    })
}

pub(super) fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// Parses a number that has only decimal digits, with no sign or spaces.
pub(super) fn number(text: &[u8]) -> Option<i64> {
    if text.is_empty() {
        return None;
    }
    text.iter().try_fold(0i64, |sum, &byte| {
        let digit = byte.is_ascii_digit().then(|| i64::from(byte - b'0'))?;
        sum.checked_mul(10)?.checked_add(digit)
    })
}

/// Unix seconds where 0 means never, as dnsmasq and libvirt write them.
pub(super) fn expiry(text: &[u8]) -> Option<Option<i64>> {
    number(text).map(|seconds| (seconds != 0).then_some(seconds))
}

pub(super) fn address(text: &[u8]) -> Option<IpAddr> {
    std::str::from_utf8(text).ok()?.parse().ok()
}

/// `Some(None)` is a hardware address that is not a usable MAC: empty, all zero, or of another length or type.
/// Any DHCP client can have the server write one, so it must not spoil the file.
pub(super) fn hardware(text: &[u8]) -> Option<Option<Mac>> {
    if let Ok(mac) = Mac::from_ascii(text) {
        return Some(Some(mac));
    }
    text.iter().all(|byte| byte.is_ascii_hexdigit() || matches!(byte, b':' | b'-')).then(|| unpadded_mac(text))
}

/// `ether_ntoa` leaves out leading zeros, and dhcpd reads that form.
fn unpadded_mac(text: &[u8]) -> Option<Mac> {
    let octet = |digits: &str| u8::from_str_radix(digits, 16).ok().filter(|_| digits.len() <= 2);
    let octets: Option<Vec<u8>> = std::str::from_utf8(text).ok()?.splitn(7, ':').map(octet).collect();
    Mac::new(octets?.try_into().ok()?).ok()
}

/// Moves past white space and `#` comments, and gives the byte that follows them.
#[inline]
pub(super) fn skip_blank(text: &[u8], at: &mut usize) -> Option<u8> {
    loop {
        match *text.get(*at)? {
            b' ' | b'\t' | b'\r' | b'\n' => *at += 1,
            b'#' => *at = memchr::memchr(b'\n', &text[*at..]).map_or(text.len(), |length| *at + length),
            byte => return Some(byte),
        }
    }
}

/// The offset after the closing quote of a string whose content begins at `start`, in the record at `record`.
/// Servers escape newlines, so a raw one means a lost quote, which would otherwise swallow the records after it.
#[inline]
pub(super) fn string_end(text: &[u8], start: usize, record: usize) -> Result<usize, Stop> {
    let mut at = start;
    loop {
        match text.get(at) {
            None => return Err(Stop::Unfinished { at: record }),
            Some(b'"') => return Ok(at + 1),
            Some(b'\n') => return Err(Stop::Malformed { at: start - 1, expected: "a closing quote" }),
            Some(b'\\') => at += 2,
            Some(_) => at += 1,
        }
    }
}
