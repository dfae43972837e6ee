//! The tokens of dhcpd's language. Braces, `;` and `#` appear raw inside strings, so nothing is split beforehand.

use crate::leases::{Stop, fields};

/// The bytes that end a bare word, as a table because this is the inner loop.
const ENDS_WORD: [bool; 256] = {
    let (mut table, mut rest) = ([false; 256], b" \t\r\n;{}\",#".as_slice());
    while let [byte, others @ ..] = rest {
        table[*byte as usize] = true;
        rest = others;
    }
    table
};

pub(super) struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    /// Where the latest word starts.
    word: usize,
    /// Where the top-level declaration being read starts.
    declaration: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0, word: 0, declaration: 0 }
    }

    /// Moves to the next top-level declaration, if there is one.
    pub fn next_declaration(&mut self) -> bool {
        let found = self.peek().is_ok();
        self.declaration = self.at;
        found
    }

    /// A bare word, which is empty where punctuation or a string comes next.
    pub fn word(&mut self) -> Result<&'a [u8], Stop> {
        self.peek()?;
        let rest = &self.text[self.at..];
        let length = rest.iter().position(|&byte| ENDS_WORD[usize::from(byte)]).ok_or(self.unfinished())?;
        (self.word, self.at) = (self.at, self.at + length);
        Ok(&rest[..length])
    }

    /// A word, bare or quoted.
    pub fn name(&mut self) -> Result<&'a [u8], Stop> {
        if !self.accept(b'"')? {
            return self.word();
        }
        let start = self.at;
        self.at = fields::string_end(self.text, start, self.declaration)?;
        Ok(&self.text[start..self.at - 1])
    }

    pub fn value<T>(&mut self, parse: impl FnOnce(&[u8]) -> Option<T>, expected: &'static str) -> Result<T, Stop> {
        parse(self.word()?).ok_or(self.wrong_word(expected))
    }

    pub fn accept(&mut self, punctuation: u8) -> Result<bool, Stop> {
        let found = self.peek()? == punctuation;
        self.at += usize::from(found);
        Ok(found)
    }

    pub fn expect(&mut self, punctuation: u8, expected: &'static str) -> Result<(), Stop> {
        if self.accept(punctuation)? { Ok(()) } else { Err(Stop::Malformed { at: self.at, expected }) }
    }

    /// Moves past the rest of a statement: to its `;`, or to the end of its block however deep that is.
    pub fn skip_statement(&mut self) -> Result<(), Stop> {
        let mut depth = 0usize;
        loop {
            let rest = &self.text[self.at..];
            let is_mark = |byte: &u8| matches!(byte, b';' | b'{' | b'}' | b'"' | b'#');
            self.at += rest.iter().position(is_mark).ok_or(self.unfinished())?;
            match self.text[self.at] {
                b'"' => _ = self.name()?,
                b'#' => _ = self.peek()?,
                b'}' if depth == 0 => return Err(Stop::Malformed { at: self.at, expected: "`;`" }),
                mark => {
                    self.at += 1;
                    depth = depth + usize::from(mark == b'{') - usize::from(mark == b'}');
                    if depth == 0 {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Moves into a statement's block, or past its `;` if it has none. Returns whether it has one.
    pub fn enter_block(&mut self) -> Result<bool, Stop> {
        loop {
            match self.peek()? {
                mark @ (b'{' | b';') => return self.accept(mark).map(|_| mark == b'{'),
                b'}' | b',' => return Err(Stop::Malformed { at: self.at, expected: "`{`" }),
                _ => _ = self.name()?,
            }
        }
    }

    pub fn wrong_word(&self, expected: &'static str) -> Stop {
        Stop::Malformed { at: self.word, expected }
    }

    fn peek(&mut self) -> Result<u8, Stop> {
        fields::skip_blank(self.text, &mut self.at).ok_or(self.unfinished())
    }

    fn unfinished(&self) -> Stop {
        Stop::Unfinished { at: self.declaration }
    }
}
