//! Accepts what go-yaml reads and YAML 1.2 does not: `\'` in double quotes, and a comment with no space before it.
//!
//! The same characters are ordinary text elsewhere, so it is always the parser that says where they stand.

use std::borrow::Cow;

use granit_parser::input::{SkipTabs, WhitespaceResult};
use granit_parser::{BorrowedInput, ErrorKind, Event, Input, Parser, ScalarStyle, ScanError, StrInput};

/// Whether go-yaml might have read on.
pub fn may_accept(error: &ScanError) -> bool {
    matches!(error.kind(), ErrorKind::CommentNotSeparated | ErrorKind::UnknownQuotedScalarEscape)
}

/// A parser for which any `#` between tokens starts a comment.
pub fn parser(text: &str) -> Parser<'_, impl BorrowedInput<'_>> {
    Parser::new(TightComments(StrInput::new(text)))
}

/// Turns each `\'` in double quotes into `'`, for the cost of one parse. Lines keep their numbers.
pub fn unescape_apostrophes(text: &str) -> Result<Cow<'_, str>, ScanError> {
    if !text.contains("\\'") {
        return Ok(text.into());
    }
    // With a letter for each such backslash, every token starts and ends where it does for go-yaml.
    let masked = replaced(text, escaping_backslashes(text), "x");
    let mut backslashes = escaping_backslashes(text).peekable();
    let mut in_double_quotes = Vec::new();
    for event in parser(&masked) {
        if let (Event::Scalar { style: ScalarStyle::DoubleQuoted { .. }, .. }, span) = event?
            && let Some(quoted) = span.byte_range()
        {
            while let Some(at) = backslashes.next_if(|at| *at < quoted.end) {
                if quoted.contains(&at) {
                    in_double_quotes.push(at);
                }
            }
        }
    }
    Ok(replaced(text, in_double_quotes, "").into())
}

/// The offset of each backslash that is before a `'` and is not itself escaped.
fn escaping_backslashes(text: &str) -> impl Iterator<Item = usize> {
    let ends_a_pair = |at: usize| text[..at].bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
    text.match_indices("\\'").map(|(at, _)| at).filter(move |at| !ends_a_pair(*at))
}

fn replaced(text: &str, backslashes: impl IntoIterator<Item = usize>, with: &str) -> String {
    let mut result = String::with_capacity(text.len());
    let mut copied = 0;
    for at in backslashes {
        result.extend([&text[copied..at], with]);
        copied = at + 1;
    }
    result + &text[copied..]
}

/// Tells the parser that there was a space before a `#`, whenever it asks.
struct TightComments<'a>(StrInput<'a>);

impl Input for TightComments<'_> {
    fn skip_ws_to_eol_blanks(&mut self, skip_tabs: SkipTabs) -> (usize, WhitespaceResult) {
        match self.0.skip_ws_to_eol_blanks(skip_tabs) {
            (0, _) if self.look_ch() == '#' => (0, WhitespaceResult::new(false, true)),
            skipped => skipped,
        }
    }

    fn lookahead(&mut self, count: usize) {
        self.0.lookahead(count);
    }

    fn buflen(&self) -> usize {
        self.0.buflen()
    }

    fn bufmaxlen(&self) -> usize {
        self.0.bufmaxlen()
    }

    fn raw_read_ch(&mut self) -> char {
        self.0.raw_read_ch()
    }

    fn raw_read_non_breakz_ch(&mut self) -> Option<char> {
        self.0.raw_read_non_breakz_ch()
    }

    fn skip(&mut self) {
        self.0.skip();
    }

    fn skip_n(&mut self, count: usize) {
        self.0.skip_n(count);
    }

    fn peek(&self) -> char {
        self.0.peek()
    }

    fn peek_nth(&self, n: usize) -> char {
        self.0.peek_nth(n)
    }

    fn byte_offset(&self) -> Option<usize> {
        self.0.byte_offset()
    }

    fn slice_bytes(&self, start: usize, end: usize) -> Option<&str> {
        self.0.slice_bytes(start, end)
    }
}

impl<'a> BorrowedInput<'a> for TightComments<'a> {
    fn slice_borrowed(&self, start: usize, end: usize) -> Option<&'a str> {
        self.0.slice_borrowed(start, end)
    }
}
