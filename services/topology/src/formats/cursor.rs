//! The pieces of a line, with any spacing between them.

use softib_subnet::{LinkRate, LinkSpeed, LinkWidth};
use softib_wire::Guid;

use crate::problems::{Cause, Fault, quoted};

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub line: usize,
    /// Never starts with white space.
    pub rest: &'a str,
}

impl<'a> Cursor<'a> {
    pub fn new(line: usize, text: &'a str) -> Self {
        Self { line, rest: text.trim_start() }
    }

    pub fn expected(&self, expected: &'static str) -> Fault {
        let found = match self.rest {
            "" => "the end of the line; is the file cut off?".into(),
            rest => quoted(rest),
        };
        Cause::Syntax { expected, found }.at(self.line)
    }

    /// Moves past `text`, in any case, if it comes next.
    pub fn skip(&mut self, text: &str) -> bool {
        let found = self.rest.get(..text.len()).is_some_and(|next| next.eq_ignore_ascii_case(text));
        if found {
            self.advance(text.len());
        }
        found
    }

    pub fn require(&mut self, text: &str, what: &'static str) -> Result<(), Fault> {
        if self.skip(text) { Ok(()) } else { Err(self.expected(what)) }
    }

    pub fn take_while(&mut self, belongs: impl Fn(u8) -> bool) -> &'a str {
        let length = self.rest.bytes().take_while(|byte| byte.is_ascii() && belongs(*byte)).count();
        self.advance(length)
    }

    pub fn word(&mut self) -> &'a str {
        self.take_while(|byte| byte.is_ascii_graphic())
    }

    /// Decimal, or hexadecimal after `0x`.
    pub fn number(&mut self, what: &'static str) -> Result<u64, Fault> {
        let radix = if self.skip("0x") { 16 } else { 10 };
        self.digits(radix, what)
    }

    /// Hexadecimal, with or without `0x`.
    pub fn guid(&mut self) -> Result<Guid, Fault> {
        self.skip("0x");
        self.digits(16, "a GUID of up to 16 hexadecimal digits").map(Guid)
    }

    pub fn in_quotes(&mut self, what: &'static str) -> Result<&'a str, Fault> {
        let inside = self.rest.strip_prefix('"').and_then(|rest| rest.split_once('"'));
        let (text, _) = inside.ok_or_else(|| self.expected(what))?;
        self.advance(text.len() + 2);
        Ok(text)
    }

    fn digits(&mut self, radix: u32, what: &'static str) -> Result<u64, Fault> {
        let start = *self;
        let digits = self.take_while(|byte| char::from(byte).is_digit(radix));
        u64::from_str_radix(digits, radix).map_err(|_| start.expected(what))
    }

    fn advance(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest.trim_start();
        taken
    }
}

/// Reads `4x` and `EDR`.
pub(super) fn rate(width: &str, speed: &str) -> Option<LinkRate> {
    let lanes: u32 = width.strip_suffix(['x', 'X'])?.parse().ok()?;
    Some(LinkRate {
        width: LinkWidth::ALL.into_iter().find(|width| width.lanes() == lanes)?,
        speed: LinkSpeed::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(speed))?,
    })
}

/// Splits `4xEDR` into its width and its speed, known or not.
pub(super) fn split_rate(word: &str) -> Option<(&str, &str)> {
    let digits = word.bytes().take_while(u8::is_ascii_digit).count();
    let is_rate = digits > 0 && !word.starts_with('0') && word[digits..].starts_with(['x', 'X']);
    is_rate.then(|| word.split_at(digits + 1))
}
