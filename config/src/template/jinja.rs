//! The strings of one template that hold Jinja, compiled once and filled for each Host.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Object, Value};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior};

use super::uses::{Uses, truth_of};
use crate::document::table::is_failed_formula;
use crate::finding::{quoted_word, shortened};
use crate::manifest::Host;

/// For one host. A step costs one, and so do 64 bytes that are made or read.
const FUEL: u64 = 20_000;

pub fn has_jinja(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

/// What is wrong, and on which line of the string.
pub struct Failure {
    pub line: usize,
    pub cause: String,
}

pub struct Strings {
    /// It has no loader, and no function that reads anything.
    environment: Environment<'static>,
    variables: Vec<Variables>,
}

/// Those of one string.
#[derive(Default)]
struct Variables {
    /// Those that it has beside other text.
    embedded: Vec<String>,
    /// Those that it gives no default and does not test for. MiniJinja lets an undefined one into a list, or into JSON.
    unguarded: Vec<String>,
    conditions: Vec<String>,
    all: Vec<String>,
}

impl Variables {
    /// Why the host's value cannot be used in this string.
    fn refusal(&self, name: &String, host: &Host) -> Option<String> {
        let (value, shown) = (host.value_of(name)?, || quoted_word(name));
        if value.contains(['\n', '\r']) && self.embedded.contains(name) {
            Some(format!("the value of {} has a line break, so it may only be a whole string", shown()))
        } else if is_failed_formula(value) {
            Some(format!("the value of {} is a spreadsheet's error; mend its formula", shown()))
        } else if self.conditions.contains(name) && truth_of(value) == Some(false) {
            Some(format!("the value of {} is text, and any text counts as true; write {name} | bool", shown()))
        } else {
            None
        }
    }
}

impl Strings {
    pub fn new() -> Self {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_fuel(Some(FUEL));
        // So that an error names what is undefined.
        environment.set_debug(true);
        environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default());
        // A host may have a variable of such a name, which must be undefined where its cell is empty.
        ["debug", "dict", "namespace"].into_iter().for_each(|name| environment.remove_global(name));
        environment.add_filter("bool", |value: Value| match value.as_str() {
            Some(text) => {
                truth_of(text).ok_or(Error::new(ErrorKind::InvalidOperation, "the value is neither true nor false"))
            }
            None => Ok(value.is_true()),
        });
        Self { environment, variables: Vec::new() }
    }

    pub fn add(&mut self, text: &str) -> Result<(), Failure> {
        let name = self.variables.len().to_string();
        let compiled = self.environment.add_template_owned(name.clone(), text.to_owned());
        let variables = compiled.and_then(|()| Ok(self.environment.get_template(&name)?.undeclared_variables(false)));
        let inner = text.trim().strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
        let is_whole = inner.is_some_and(|inner| !has_jinja(inner) && !inner.contains("}}"));
        let (own, uses) = (self.variables.push_mut(Variables::default()), Uses::of(text));
        for name in BTreeSet::from_iter(variables.map_err(|error| failure(&error, text))?) {
            let is_guard =
                |line: &str| line.contains(&name) && ["default", "defined", "d("].iter().any(|it| line.contains(it));
            own.unguarded.extend((!text.lines().any(is_guard) && name != "range").then(|| name.clone()));
            if let Some((line, filter)) = uses.as_other_type(&name) {
                return Err(Failure {
                    line,
                    cause: format!("`{name}` is text, as every value is; write {name} | {filter}"),
                });
            }
            own.conditions.extend(uses.as_condition(&name).then(|| name.clone()));
            own.embedded.extend((!is_whole).then(|| name.clone()));
            own.all.push(name);
        }
        Ok(())
    }

    /// Each string in the order in which it was added, until the fuel is spent.
    pub fn fill(&self, host: &Arc<Host>) -> Vec<Result<String, Failure>> {
        let (context, mut spent) = (Arc::new(Context { host: host.clone(), missing: Mutex::default() }), 0);
        let fill = |(position, own): (usize, &Variables)| {
            if let Some(cause) = own.all.iter().find_map(|name| own.refusal(name, host)) {
                return Some(Err(Failure { line: 1, cause }));
            }
            let template = self.environment.get_template(&position.to_string()).ok().filter(|_| spent <= FUEL)?;
            let filled = template.render_captured(Value::from_dyn_object(context.clone()));
            spent += match &filled {
                Ok(filled) => filled.state().fuel_levels().map_or(0, |(consumed, _)| consumed),
                Err(error) if error.kind() == ErrorKind::OutOfFuel => FUEL + 1,
                Err(_) => FUEL / 10,
            };
            let missing = context.missing.lock().map(|mut names| std::mem::take(&mut *names)).unwrap_or_default();
            let filled = filled.and_then(|filled| match own.unguarded.iter().find(|name| missing.contains(name)) {
                _ if spent > FUEL => Err(ErrorKind::OutOfFuel.into()),
                Some(name) => Err(Error::new(ErrorKind::UndefinedError, format!("`{name}` is undefined"))),
                None => Ok(filled.into_output()),
            });
            Some(filled.map_err(|error| {
                let (mut failure, is_undefined) =
                    (failure(&error, template.source()), error.kind() == ErrorKind::UndefinedError);
                let meant = missing.last().filter(|_| is_undefined).and_then(|name| host.variable_like(name));
                failure.cause.extend(meant.map(|meant| format!("; did you mean `{meant}`?")));
                failure
            }))
        };
        self.variables.iter().enumerate().map_while(fill).collect()
    }
}

#[derive(Debug)]
struct Context {
    host: Arc<Host>,
    /// What was asked for in vain.
    missing: Mutex<Vec<String>>,
}

impl Object for Context {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match key.as_str()? {
            "macs" => Some(self.host.spec.macs.iter().map(String::as_str).collect()),
            name => self.host.value_of(name).map(Value::from).or_else(|| {
                self.missing.lock().ok()?.push(name.to_owned());
                None
            }),
        }
    }
}

fn failure(error: &Error, text: &str) -> Failure {
    let (line, detail) = (error.line().unwrap_or(1), shortened(error.detail().unwrap_or_default()));
    let written = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
    let cause = match error.kind() {
        ErrorKind::UndefinedError if !detail.is_empty() => {
            format!("{detail} or empty; give the host a value, or the template a | default(…)")
        }
        ErrorKind::OutOfFuel => format!("the template passes its limit of {FUEL} steps or about 1 MB for one host"),
        ErrorKind::SyntaxError if ["include", "import", "extends"].iter().any(|word| detail.contains(word)) => {
            "a template cannot read files".to_owned()
        }
        ErrorKind::SyntaxError if written.contains("{{.") || written.contains("{{ .") => {
            "this is Go's syntax; write {{ name }} with no dot, or put {% raw %} and {% endraw %} around text for the host".to_owned()
        }
        ErrorKind::SyntaxError => {
            format!("it is not valid Jinja, {detail}; put {{% raw %}} and {{% endraw %}} around text for the host")
        }
        kind => format!("{kind} in the template, {detail}").trim_end_matches(", ").to_owned(),
    };
    Failure { line, cause }
}
