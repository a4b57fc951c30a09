//! Comments that accept a finding: `# machine-config-server: accept ID, ID why`.

use std::ops::RangeInclusive;

use strum::IntoEnumIterator;

use crate::finding::{Finding, Severity, quoted_word};
use crate::limits::MAX_PROBLEMS;
use crate::rule::Rule;
use crate::schema::closest;

const MARK: &str = "machine-config-server: accept";
const WHOLE_FILE: RangeInclusive<u32> = 0..=u32::MAX;

/// Those of one file.
#[derive(Debug, Default)]
pub(crate) struct Acceptances(Vec<(Rule, RangeInclusive<u32>)>);

/// A line that a comment is on or above, while the lines nested in it are being read.
struct Block {
    rules: Vec<Rule>,
    first_line: u32,
    indent: usize,
    is_item: bool,
}

impl Acceptances {
    /// A comment covers the line that it is on or above, and all that is nested there. At the top, it covers the file.
    pub fn read(file: &str, text: &str, findings: &mut Vec<Finding>) -> Self {
        if !text.contains(MARK) {
            return Self::default();
        }
        let (mut all, mut waiting, mut open, mut has_begun) = (Vec::new(), Vec::new(), Vec::<Block>::new(), false);
        let (mut comments, mut scalar_indent) = (0, None);
        for (line, number) in text.lines().zip(1..) {
            if scalar_indent.is_some_and(|outer| line.trim().is_empty() || line.len() - line.trim_start().len() > outer)
            {
                continue;
            }
            scalar_indent = block_scalar_indent(line);
            let (content, comment) =
                line.split_once(MARK).map_or((line, None), |(before, after)| (before, Some(after)));
            if let Some(words) = comment.filter(|_| content.trim_end().ends_with('#') && comments < MAX_PROBLEMS) {
                comments += 1;
                match rules_in(words) {
                    Ok(rules) => waiting.extend(rules),
                    Err(cause) => findings
                        .push(Finding::new(Severity::Warning, file, Some(number), cause).with_id(Rule::UnknownComment)),
                }
            }
            let trimmed = content.trim_start();
            if trimmed.is_empty() || trimmed.starts_with('#') || trimmed.starts_with("---") {
                all.extend(waiting.extract_if(.., |_| !has_begun).map(|rule| (rule, WHOLE_FILE)));
                continue;
            }
            let (indent, is_item) = (content.len() - trimmed.len(), trimmed.starts_with('-'));
            // A key's list may stand at the key's own indent.
            while let Some(block) =
                open.pop_if(|it| indent < it.indent || (indent == it.indent && (it.is_item || !is_item)))
            {
                all.extend(block.rules.into_iter().map(|rule| (rule, block.first_line..=number - 1)));
            }
            if !waiting.is_empty() {
                open.push(Block { rules: std::mem::take(&mut waiting), first_line: number, indent, is_item });
            }
            has_begun = true;
        }
        for block in open {
            all.extend(block.rules.into_iter().map(|rule| (rule, block.first_line..=u32::MAX)));
        }
        Self(all)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A key that is dropped may be the one that lets someone log in. `x-` is the custom for one that only holds anchors.
    pub fn strictly(&self, mut findings: Vec<Finding>) -> Vec<Finding> {
        findings.retain(|finding| !self.cover(finding) && !finding.message.starts_with("the unknown key \"x-"));
        for finding in findings.iter_mut().filter(|finding| finding.id.drops_input()) {
            (finding.severity, finding.message) =
                (Severity::Error, finding.message.replace(" is ignored", " would be ignored"));
        }
        findings
    }

    pub fn cover(&self, finding: &Finding) -> bool {
        let covers = |(rule, lines): &(Rule, RangeInclusive<u32>)| {
            *rule == finding.id && lines.contains(&finding.line.unwrap_or(0))
        };
        finding.is_acceptable() && self.0.iter().any(covers)
    }
}

/// If the line opens a block scalar, the indent that its text lies beyond.
fn block_scalar_indent(line: &str) -> Option<usize> {
    let content = line.split(" #").next().filter(|content| !content.trim_start().starts_with('#'))?;
    let (before, header) = content.trim_end().rsplit_once(' ')?;
    let key =
        if before.trim_end().ends_with(':') { before.trim_start_matches([' ', '-']) } else { before.trim_start() };
    (header.starts_with(['|', '>']) && header.len() <= 3).then_some(before.len() - key.len())
}

/// The words up to the first that is no id. The rest is the writer's reason.
fn rules_in(words: &str) -> Result<Vec<Rule>, String> {
    let mut words = words.split([' ', '\t', ',', ':', ';']).filter(|word| !word.is_empty());
    let mut rules = Vec::new();
    for rule in words.clone().map_while(|word| word.parse::<Rule>().ok()) {
        if !rules.contains(&rule) {
            rules.push(rule);
        }
    }
    if !rules.is_empty() {
        return Ok(rules);
    }
    let (word, ids) = (words.next().unwrap_or_default(), Vec::from_iter(Rule::iter().map(|rule| rule.to_string())));
    let hint =
        closest(word, ids.iter().map(String::as_str)).map(|id| format!("; did you mean {id}?")).unwrap_or_default();
    Err(format!("the comment accepts nothing, as {} is not a finding's id{hint}", quoted_word(word)))
}
