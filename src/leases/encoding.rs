//! Undoes what editors and shells do to the encoding of a text file.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

/// Drops a byte order mark, decodes the UTF-16 that PowerShell's `>` writes, and mends lines that end in a bare CR.
/// Other bytes pass unchecked, and a file that needs nothing is not copied.
pub fn to_utf8(content: &[u8]) -> Cow<'_, [u8]> {
    let text = match Encoding::for_bom(content) {
        None => Cow::Borrowed(content),
        Some((encoding, bom)) if encoding == UTF_8 => Cow::Borrowed(&content[bom..]),
        Some((utf16, bom)) => {
            // A file that is still being written may end in half a code unit, which is not a character yet.
            let whole_units = &content[bom..content.len() - content.len() % 2];
            Cow::Owned(utf16.decode_without_bom_handling(whole_units).0.into_owned().into_bytes())
        }
    };
    if memchr::memchr(b'\n', &text).is_none() && memchr::memchr(b'\r', &text).is_some() {
        return text.iter().map(|&byte| if byte == b'\r' { b'\n' } else { byte }).collect();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_utf16_is_decoded_and_other_bytes_pass_unchecked() {
        let cases: [(&[u8], &[u8]); 6] = [
            (b"caf\xe9\n", b"caf\xe9\n"),
            (b"\xef\xbb\xbfcaf\xe9\n", b"caf\xe9\n"),
            (b"\xff\xfe\xe9\0\n\0", "é\n".as_bytes()),
            (b"\xfe\xff\0\xe9\0\n", "é\n".as_bytes()),
            (b"\xff\xfea\0\n\0b", b"a\n"),
            (b"\xff\xfe\0\xd8a\0", "\u{fffd}a".as_bytes()),
        ];
        for (content, expected) in cases {
            assert_eq!(to_utf8(content), expected, "{content:x?}");
        }
    }
}
