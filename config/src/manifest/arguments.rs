//! Kernel arguments, which a MachineConfig may state in its spec and in its Ignition config.

use std::collections::HashSet;

use serde_json::Value;

use super::Settings;
use crate::finding::quoted_word;
use crate::schema::{items, text_of};

/// An argument of `spec.kernelArguments` that Ignition cannot apply as it is stated.
pub struct Conflict<'a> {
    pub argument: &'a str,
    pub cause: String,
}

impl<'a> Conflict<'a> {
    fn new(argument: &'a str, cause: &str) -> Self {
        Self { argument, cause: format!("spec.kernelArguments: {} {cause}", shown(argument)) }
    }
}

/// Returns Ignition's `shouldExist` followed by `spec.kernelArguments`. Ignition takes each argument only once.
pub fn kernel_arguments<'a>(config: &'a Value, settings: &'a Settings) -> Result<Vec<&'a str>, Conflict<'a>> {
    let unwanted: HashSet<_> = ignition_arguments(config, "shouldNotExist").collect();
    let mut wanted: Vec<_> = ignition_arguments(config, "shouldExist").collect();
    let mut seen: HashSet<_> = wanted.iter().copied().collect();
    for argument in words(settings) {
        if unwanted.contains(argument) {
            return Err(Conflict::new(argument, "is also in Ignition's kernelArguments.shouldNotExist"));
        }
        if seen.insert(argument) {
            wanted.push(argument);
        } else if argument.contains('=') {
            // The position of a repeat can matter, as hugepages= counts pages of the hugepagesz= before it.
            let cause = "is repeated, and without OpenShift's daemon Ignition can set it only once";
            return Err(Conflict::new(argument, cause));
        }
    }
    Ok(wanted)
}

fn ignition_arguments<'a>(config: &'a Value, list: &'static str) -> impl Iterator<Item = &'a str> {
    items(&config["kernelArguments"][list]).iter().map(text_of)
}

/// Splits `spec.kernelArguments` into single arguments. One item may hold several, and quotes protect a space.
pub fn words(settings: &Settings) -> impl Iterator<Item = &str> {
    settings.kernel_arguments.iter().flat_map(|item| split_outside_quotes(item)).filter(|word| !word.is_empty())
}

fn split_outside_quotes(item: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    item.split(move |character: char| {
        if character == '"' {
            is_quoted = !is_quoted;
        }
        character.is_whitespace() && !is_quoted
    })
}

/// Lists each kernel argument that is asked for or against, with the noun that `explain` gives it.
pub fn stated_arguments<'a>(
    config: &'a Value,
    settings: &'a Settings,
) -> impl Iterator<Item = (&'static str, &'a str)> {
    let wanted = ignition_arguments(config, "shouldExist").chain(words(settings));
    let unwanted = ignition_arguments(config, "shouldNotExist");
    wanted
        .map(|argument| ("kernel argument", argument))
        .chain(unwanted.map(|argument| ("no kernel argument", argument)))
}

/// Quotes an argument for a message. A value longer than a count or a size is left out, as it could be a URL with
/// credentials, or a password.
pub fn shown(argument: &str) -> String {
    let (key, value) = argument.split_once('=').unwrap_or((argument, ""));
    let is_harmless = value.len() <= 4 && value.bytes().all(|byte| byte.is_ascii_alphanumeric());
    match quoted_word(key).strip_suffix('"') {
        Some(_) if is_harmless => format!("\"{argument}\""),
        Some(quote_and_key) => format!("{quote_and_key}=…\""),
        None => "an argument".to_owned(),
    }
}
