//! Bounds the depth of a string's Jinja, from its tokens alone.
//!
//! MiniJinja parses, compiles and drops a syntax tree by recursion. It limits brackets and blocks, though not enough for a
//! small stack, and sets no limit on chains such as `a + b + …`, `not not …` or `elif`, where each link is a level.

use std::collections::HashSet;

use minijinja::machinery::{Span, Token};

use super::failure::StringFailure;
use crate::limits::{MAX_TEMPLATE_CHAIN, MAX_TEMPLATE_NAMES, MAX_TEMPLATE_NESTING};

/// What is known of one tag, or of one pair of brackets in it.
#[derive(Default)]
struct TokenGroup {
    /// The operators since the last comma. Each may lie a level above all the others.
    operators: usize,
    /// The depth of the deepest brackets since the last comma.
    deepest_brackets: usize,
    /// The depth of the deepest item before that comma.
    deepest_item: usize,
}

impl TokenGroup {
    fn depth(&self) -> usize {
        self.deepest_item.max(self.operators + self.deepest_brackets)
    }
}

/// The depth at one point of the string. It may overstate that of the tree, and never understates it.
#[derive(Default)]
struct Depth {
    /// For each block that is open, its number of `elif`s so far.
    blocks: Vec<usize>,
    /// The groups that enclose the current one.
    outer_groups: Vec<TokenGroup>,
    group: TokenGroup,
}

pub fn check(tokens: &[(Token, Span)]) -> Result<(), StringFailure> {
    let mut depth = Depth::default();
    let mut names = HashSet::new();
    for (position, (token, span)) in tokens.iter().enumerate() {
        depth.advance(token, &tokens[position + 1..]);
        if let Token::Ident(name) = token {
            names.insert(*name);
        }
        let cause = if depth.nesting() > MAX_TEMPLATE_NESTING {
            format!("the template passes its limit of {MAX_TEMPLATE_NESTING} blocks and brackets within each other")
        } else if depth.chain() > MAX_TEMPLATE_CHAIN {
            format!(
                "the template passes its limit of {MAX_TEMPLATE_CHAIN} operators, filters and elifs in one chain; \
                 use a list or a mapping, or divide it with set"
            )
        } else if names.len() > MAX_TEMPLATE_NAMES {
            format!("the template passes its limit of {MAX_TEMPLATE_NAMES} different names in one string")
        } else {
            continue;
        };
        return Err(StringFailure { line: span.start_line.into(), cause });
    }
    Ok(())
}

impl Depth {
    fn nesting(&self) -> usize {
        self.blocks.len() + self.outer_groups.len()
    }

    fn chain(&self) -> usize {
        let elifs: usize = self.blocks.iter().sum();
        let outer_operators: usize = self.outer_groups.iter().map(|group| group.operators).sum();
        elifs + outer_operators + self.group.depth()
    }

    fn advance(&mut self, token: &Token, following: &[(Token, Span)]) {
        match token {
            Token::BlockStart => self.begin_statement(following),
            Token::BlockEnd | Token::VariableEnd => {
                self.outer_groups.clear();
                self.group = TokenGroup::default();
            }
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => {
                // A call and an index are links of a chain too.
                self.group.operators += 1;
                self.outer_groups.push(std::mem::take(&mut self.group));
            }
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                if let Some(outer) = self.outer_groups.pop() {
                    let closed = std::mem::replace(&mut self.group, outer);
                    self.group.deepest_brackets = self.group.deepest_brackets.max(closed.depth());
                }
            }
            Token::Comma => self.group = TokenGroup { deepest_item: self.group.depth(), ..TokenGroup::default() },
            _ if is_operator(token) => self.group.operators += 1,
            _ => {}
        }
    }

    /// A statement that is out of its place ends the parse, so it does not matter how that one is counted.
    fn begin_statement(&mut self, statement: &[(Token, Span)]) {
        let Some((Token::Ident(keyword), _)) = statement.first() else { return };
        match *keyword {
            "if" | "for" | "with" | "filter" | "autoescape" => self.blocks.push(0),
            "set" if is_set_block(statement) => self.blocks.push(0),
            "elif" => {
                if let Some(elifs) = self.blocks.last_mut() {
                    *elifs += 1;
                }
            }
            "endif" | "endfor" | "endwith" | "endfilter" | "endautoescape" | "endset" => {
                self.blocks.pop();
            }
            _ => {}
        }
    }
}

/// `{% set a %}` and `{% set a | upper %}` open a block, and `{% set a = 1 %}` does not.
fn is_set_block(statement: &[(Token, Span)]) -> bool {
    let after_target =
        statement.iter().find(|(token, _)| matches!(token, Token::Assign | Token::Pipe | Token::BlockEnd));
    !matches!(after_target, Some((Token::Assign, _)))
}

/// Comparisons are left out, as a chain of them is one node of the tree.
fn is_operator(token: &Token) -> bool {
    matches!(
        token,
        Token::Plus
            | Token::Minus
            | Token::Mul
            | Token::Div
            | Token::FloorDiv
            | Token::Pow
            | Token::Mod
            | Token::Tilde
            | Token::Dot
            | Token::Pipe
            | Token::Ident("and" | "or" | "not" | "if" | "is")
    )
}
