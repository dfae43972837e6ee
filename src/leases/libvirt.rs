//! libvirt's `<bridge>.status`: a JSON array with an object for each lease.
//!
//! It is scanned in place, so that an array cut short keeps its whole entries and a fault has a line.

use super::{Journal, Lease, Stop, fields};

pub(super) fn recognises(text: &[u8]) -> bool {
    text.strip_prefix(b"[")
        .is_some_and(|rest| matches!(rest.trim_ascii_start().first(), None | Some(b'{' | b']' | b'#')))
}

pub(super) fn read(text: &[u8], journal: &mut Journal) -> Result<(), Stop> {
    let mut scanner = Scanner { text, at: 0, entry: 0 };
    scanner.expect(b'[', "`[`")?;
    scanner.items(b']', "`,` or `]`", |scanner| scanner.lease(journal))?;
    match scanner.peek() {
        Ok(_) => Err(scanner.malformed("nothing after the closing `]`")),
        Err(_) => Ok(()),
    }
}

struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    /// Where the entry being read starts.
    entry: usize,
}

impl<'a> Scanner<'a> {
    fn lease(&mut self, journal: &mut Journal) -> Result<(), Stop> {
        self.peek()?;
        self.entry = self.at;
        self.expect(b'{', "`{`")?;
        let (mut address, mut mac, mut expires) = (None, None, None);
        self.items(b'}', "`,` or `}`", |scanner| {
            let key = scanner.string()?;
            scanner.expect(b':', "`:`")?;
            if key.eq_ignore_ascii_case(b"ip-address") {
                address = Some(scanner.field(fields::address, "an IP address")?);
            } else if key.eq_ignore_ascii_case(b"mac-address") {
                mac = scanner.field(fields::hardware, "a MAC address")?;
            } else if key.eq_ignore_ascii_case(b"expiry-time") {
                expires = Some(scanner.field(fields::expiry, "an expiry time in Unix seconds")?);
            } else {
                scanner.skip_value()?;
            }
            Ok(())
        })?;
        let (Some(address), Some(expires)) = (address, expires) else {
            return Err(Stop::Malformed { at: self.entry, expected: "an entry with ip-address and expiry-time" });
        };
        journal.has_leases_without_mac |= mac.is_none();
        journal.record(address, mac.map(|mac| Lease { mac, address, renewed: None, expires, reclaimed: false }));
        Ok(())
    }

    /// Reads items with commas between them, and the bracket that closes them.
    fn items(
        &mut self,
        close: u8,
        expected: &'static str,
        mut item: impl FnMut(&mut Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        while self.peek()? != close {
            item(self)?;
            if self.peek()? != close {
                self.expect(b',', expected)?;
            }
        }
        self.at += 1;
        Ok(())
    }

    fn field<T>(&mut self, parse: fn(&[u8]) -> Option<T>, expected: &'static str) -> Result<T, Stop> {
        self.peek()?;
        let at = self.at;
        parse(self.scalar()?).ok_or(Stop::Malformed { at, expected })
    }

    /// Counts brackets where it could recurse, so that no depth can exhaust the stack.
    fn skip_value(&mut self) -> Result<(), Stop> {
        let mut depth = 0usize;
        loop {
            match self.peek()? {
                b'{' | b'[' => (depth, self.at) = (depth + 1, self.at + 1),
                b'}' | b']' if depth > 0 => (depth, self.at) = (depth - 1, self.at + 1),
                b',' | b':' if depth > 0 => self.at += 1,
                _ => _ = self.scalar()?,
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }

    fn scalar(&mut self) -> Result<&'a [u8], Stop> {
        if self.peek()? == b'"' {
            return self.string();
        }
        let rest = &self.text[self.at..];
        match rest.iter().position(|byte| !byte.is_ascii_alphanumeric() && !matches!(byte, b'+' | b'-' | b'.')) {
            None => Err(self.unfinished()),
            Some(0) => Err(self.malformed("a JSON value")),
            Some(length) => {
                self.at += length;
                Ok(&rest[..length])
            }
        }
    }

    /// Escapes stay as they are: no key or value that we read has one.
    fn string(&mut self) -> Result<&'a [u8], Stop> {
        self.expect(b'"', "a quoted string")?;
        let start = self.at;
        self.at = fields::string_end(self.text, start, self.entry)?;
        Ok(&self.text[start..self.at - 1])
    }

    fn expect(&mut self, byte: u8, expected: &'static str) -> Result<(), Stop> {
        if self.peek()? != byte {
            return Err(self.malformed(expected));
        }
        self.at += 1;
        Ok(())
    }

    fn peek(&mut self) -> Result<u8, Stop> {
        fields::skip_blank(self.text, &mut self.at).ok_or(self.unfinished())
    }

    fn unfinished(&self) -> Stop {
        Stop::Unfinished { at: self.entry }
    }

    fn malformed(&self, expected: &'static str) -> Stop {
        Stop::Malformed { at: self.at, expected }
    }
}

#[cfg(test)]
mod tests {
    use crate::leases::{
        Format,
        samples::{failure, file, summary},
    };

    const STATUS: &str = r#"[
  {
    "ip-address": "192.0.2.5",
    "mac-address": "<A>",
    "hostname": "a \"}], b",
    "expiry-time": 900
  },
  {"iaid": "7", "ip-address": "2001:db8::5", "mac-address": "<B>", "x": [{"ip-address": null}, -1.5e3], "expiry-time": 0},
  {"iaid": "8", "ip-address": "2001:db8::6", "server-duid": "00:01", "expiry-time": 900}
]
"#;

    #[test]
    fn a_status_file_is_read_and_not_taken_for_an_empty_dnsmasq_file() {
        assert_eq!(file(STATUS).format, Some(Format::Libvirt));
        assert_eq!(summary(STATUS), ["A 192.0.2.5 900", "B 2001:db8::5 never"]);
        assert!(summary("[\n\n]\n").is_empty());
    }

    #[test]
    fn an_expiry_time_cut_short_is_not_an_earlier_time() {
        let text = &STATUS[..STATUS.find("900").unwrap() + 2];
        assert!(summary(text).is_empty());
        assert_eq!(file(text).unfinished_line, Some(2));
    }

    #[test]
    fn other_json_is_an_error() {
        assert!(failure(r#"[{"domain": "a", "macs": ["<A>"]}]"#).contains("an entry with ip-address and expiry-time"));
        assert!(failure(&STATUS.replace("192.0.2.5", "node")).starts_with("line 3: expected an IP address"));
        assert!(failure(&STATUS.replace("\"<A>\",", "\"<A>\"")).starts_with("line 5: expected `,` or `}`"));
        assert!(failure("[]\n[]").starts_with("line 2: expected nothing after"));
    }

    #[test]
    fn deep_nesting_does_not_exhaust_the_stack() {
        let nested = "[".repeat(200_000) + &"]".repeat(200_000);
        assert_eq!(summary(&STATUS.replace("-1.5e3", &nested)).len(), 2);
    }
}
