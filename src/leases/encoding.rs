//! Undoes what editors and shells do to the encoding of a text file.

use std::borrow::Cow;

/// Drops a byte order mark, decodes the UTF-16 that PowerShell's `>` writes, and mends lines that end in a bare CR.
/// Other bytes pass unchecked, and a file that needs nothing is not copied.
pub fn to_utf8(content: &[u8]) -> Cow<'_, [u8]> {
    let text = match content {
        [0xef, 0xbb, 0xbf, rest @ ..] => Cow::Borrowed(rest),
        [0xff, 0xfe, rest @ ..] => Cow::Owned(from_utf16(rest, u16::from_le_bytes)),
        [0xfe, 0xff, rest @ ..] => Cow::Owned(from_utf16(rest, u16::from_be_bytes)),
        _ => Cow::Borrowed(content),
    };
    if memchr::memchr(b'\n', &text).is_none() && memchr::memchr(b'\r', &text).is_some() {
        return text.iter().map(|&byte| if byte == b'\r' { b'\n' } else { byte }).collect();
    }
    text
}

fn from_utf16(content: &[u8], unit: fn([u8; 2]) -> u16) -> Vec<u8> {
    let units = content.as_chunks().0.iter().copied().map(unit);
    char::decode_utf16(units).map(|read| read.unwrap_or(char::REPLACEMENT_CHARACTER)).collect::<String>().into_bytes()
}
