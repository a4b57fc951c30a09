//! Every value is text. To Jinja `"900" > 1000` and `"FALSE"` are both true, so such uses are found and refused.

use std::collections::HashMap;

use minijinja::machinery::{Span, Token};

/// How one string uses a variable.
pub struct Uses<'a> {
    tokens: &'a [(Token<'a>, Span)],
    /// Where each name stands among those.
    positions: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Uses<'a> {
    pub fn of(tokens: &'a [(Token<'a>, Span)]) -> Self {
        let mut positions = HashMap::<_, Vec<_>>::new();
        for (position, (token, _)) in tokens.iter().enumerate() {
            if let Token::Ident(name) = token {
                positions.entry(*name).or_default().push(position);
            }
        }
        Self { tokens, positions }
    }

    fn token(&self, position: Option<usize>) -> Option<&Token<'a>> {
        self.tokens.get(position?).map(|(token, _)| token)
    }

    /// Each place where its value is taken as text: its line, and the positions before and after it.
    fn places(&self, name: &str) -> impl Iterator<Item = (usize, usize, usize)> {
        self.positions.get(name).into_iter().flatten().filter_map(|&position| {
            let before = position.checked_sub(1)?;
            if matches!(self.tokens[before].0, Token::Dot | Token::Pipe) {
                return None;
            }
            let line = self.tokens[position].1.start_line.into();
            Some((line, before, self.past_text_filters(position + 1)))
        })
    }

    fn past_text_filters(&self, mut position: usize) -> usize {
        while let [(Token::Pipe, _), (Token::Ident("default" | "d" | "lower" | "upper" | "trim"), _), rest @ ..] =
            self.tokens.get(position..).unwrap_or_default()
        {
            position += 2;
            if matches!(rest.first(), Some((Token::ParenOpen, _)))
                && let Some(closing) = rest.iter().position(|(token, _)| matches!(token, Token::ParenClose))
            {
                position += closing + 1;
            }
        }
        position
    }

    /// The line on which it is compared or multiplied as a number or a boolean, and the filter that would make it one.
    pub fn as_other_type(&self, name: &str) -> Option<(usize, &'static str)> {
        let wanted = |operator: Option<&Token>, other: Option<&Token>| match (operator?, other?) {
            (Token::Eq | Token::Ne, Token::Ident("true" | "false" | "True" | "False")) => Some("bool"),
            (Token::Eq | Token::Ne | Token::Mul, Token::Int(_) | Token::Float(_)) => Some("int"),
            (Token::Lt | Token::Lte | Token::Gt | Token::Gte, Token::Str(_) | Token::String(_)) => None,
            (Token::Lt | Token::Lte | Token::Gt | Token::Gte, _) => Some("int"),
            _ => None,
        };
        self.places(name).find_map(|(line, before, after)| {
            let goes_on = matches!(self.token(Some(after)), Some(Token::Pipe | Token::Dot | Token::BracketOpen));
            let from_left = || wanted(self.token(Some(before)), self.token(before.checked_sub(1))).filter(|_| !goes_on);
            Some((line, wanted(self.token(Some(after)), self.token(Some(after + 1))).or_else(from_left)?))
        })
    }

    /// Whether it stands alone as a condition.
    pub fn as_condition(&self, name: &str) -> bool {
        self.places(name).any(|(_, before, after)| {
            matches!(self.token(Some(before)), Some(Token::Ident("if" | "elif" | "not" | "and" | "or")))
                && matches!(
                    self.token(Some(after)),
                    Some(
                        Token::BlockEnd | Token::VariableEnd | Token::ParenClose | Token::Ident("and" | "or" | "else")
                    )
                )
        })
    }
}

/// As people and spreadsheets write it.
pub(crate) fn truth_of(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "true" | "yes" | "y" | "on" | "1" => Some(true),
        "false" | "no" | "n" | "off" | "0" | "" => Some(false),
        _ => None,
    }
}
