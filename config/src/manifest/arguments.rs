//! Kernel arguments, which a MachineConfig may state in its spec and in its Ignition config.

use std::collections::HashSet;

use serde_json::Value;

use super::Settings;
use crate::finding::quoted_word;
use crate::schema::{items, text_of};

pub struct Conflict<'a> {
    pub argument: &'a str,
    pub cause: String,
}

/// Ignition's `shouldExist` followed by `spec.kernelArguments`. Ignition takes each argument only once.
pub fn kernel_arguments<'a>(config: &'a Value, settings: &'a Settings) -> Result<Vec<&'a str>, Conflict<'a>> {
    let listed = |list: &str| items(&config["kernelArguments"][list]).iter().map(text_of);
    let unwanted: HashSet<_> = listed("shouldNotExist").collect();
    let mut wanted: Vec<_> = listed("shouldExist").collect();
    let mut seen: HashSet<_> = wanted.iter().copied().collect();
    for argument in words(settings) {
        let cause = if unwanted.contains(argument) {
            "is also in Ignition's kernelArguments.shouldNotExist"
        } else if seen.insert(argument) {
            wanted.push(argument);
            continue;
        } else if argument.contains('=') {
            // Its position can matter, as hugepages= counts pages of the hugepagesz= before it.
            "is repeated, and without OpenShift's daemon Ignition can set it only once"
        } else {
            continue;
        };
        return Err(Conflict { argument, cause: format!("spec.kernelArguments: {} {cause}", shown(argument)) });
    }
    Ok(wanted)
}

/// One item may hold several arguments, and quotes protect a space.
pub fn words(settings: &Settings) -> impl Iterator<Item = &str> {
    let split = settings.kernel_arguments.iter().flat_map(|item| {
        let mut quoted = false;
        item.split(move |character: char| {
            quoted ^= character == '"';
            character.is_whitespace() && !quoted
        })
    });
    split.filter(|word| !word.is_empty())
}

/// Each kernel argument that is asked for or against, with the noun that `explain` gives it.
pub fn stated_arguments<'a>(
    config: &'a Value,
    settings: &'a Settings,
) -> impl Iterator<Item = (&'static str, &'a str)> {
    let listed = |list: &str| items(&config["kernelArguments"][list]).iter().map(text_of);
    let wanted = listed("shouldExist").chain(words(settings)).map(|argument| ("kernel argument", argument));
    wanted.chain(listed("shouldNotExist").map(|argument| ("no kernel argument", argument)))
}

/// A value longer than a count or a size could be a URL with credentials, or a password.
pub fn shown(argument: &str) -> String {
    let (key, value) = argument.split_once('=').unwrap_or((argument, ""));
    let harmless = value.len() <= 4 && value.bytes().all(|byte| byte.is_ascii_alphanumeric());
    match quoted_word(key).strip_suffix('"') {
        Some(_) if harmless => format!("\"{argument}\""),
        Some(opened) => format!("{opened}=…\""),
        None => "an argument".to_owned(),
    }
}
