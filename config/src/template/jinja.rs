//! Compiles the strings of one template that hold Jinja, once, and fills them for each Host.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use minijinja::machinery::tokenize;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Object, Value};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior};

use super::budget::{Cost, HostBudget, VALUE_BYTES};
use super::failure::StringFailure;
use super::overruns::{MOST_OVERRUNS, Overruns};
use super::program::Program;
use super::uses::{Uses, truth_of};
use super::values::HostValues;
use super::{guards, nesting};
use crate::document::table::is_failed_formula;
use crate::finding::{quoted_word, shortened};
use crate::limits::MAX_TEMPLATE_STEPS;

/// MiniJinja does not say what a string had spent when it failed, so the failures of one host are counted instead.
const MOST_FAILED_STRINGS: usize = 10;

/// The environment has no loader, and no function that reads anything.
static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    // In debug mode, an error names what is undefined.
    environment.set_debug(true);
    // Only custom delimiters can make this fail, and there are none.
    if let Ok(syntax) = SyntaxConfig::builder().keep_trailing_newline(true).build() {
        environment.set_syntax(syntax);
    }
    // A host may have a variable of such a name, which must be undefined where its cell is empty.
    for name in ["debug", "dict", "namespace"] {
        environment.remove_global(name);
    }
    environment.add_filter("bool", to_bool);
    guards::install(&mut environment);
    environment
});

fn to_bool(value: Value) -> Result<bool, Error> {
    let Some(text) = value.as_str() else { return Ok(value.is_true()) };
    truth_of(text).ok_or_else(|| Error::new(ErrorKind::InvalidOperation, "the value is neither true nor false"))
}

pub fn has_jinja(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

#[derive(Default)]
pub struct JinjaStrings {
    strings: Vec<JinjaString>,
    overruns: Overruns,
}

struct JinjaString {
    program: Program,
    variables: Variables,
}

/// Why one string was not filled.
enum Unfilled {
    Mistake(StringFailure),
    /// The host has nothing left to spend on the strings that follow.
    PastLimit(StringFailure),
}

/// The variables that one string reads.
#[derive(Default)]
struct Variables {
    /// These stand beside other text.
    embedded: Vec<String>,
    /// These have no default, and are not tested for. MiniJinja lets an undefined one into a list, or into JSON.
    unguarded: Vec<String>,
    /// These stand alone as a condition.
    conditions: Vec<String>,
    all: Vec<String>,
}

impl Variables {
    fn of(text: &str, names: BTreeSet<&String>, uses: &Uses) -> Result<Self, StringFailure> {
        let inner = text.trim().strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
        let is_whole = inner.is_some_and(|inner| !has_jinja(inner) && !inner.contains("}}"));
        let mut variables = Self::default();
        for name in names {
            if let Some((line, filter)) = uses.as_other_type(name) {
                let cause = format!("`{name}` is text, as every value is; write {name} | {filter}");
                return Err(StringFailure { line, cause });
            }
            if !uses.may_be_guarded(name) && name != "range" {
                variables.unguarded.push(name.clone());
            }
            if uses.as_condition(name) {
                variables.conditions.push(name.clone());
            }
            if !is_whole {
                variables.embedded.push(name.clone());
            }
            variables.all.push(name.clone());
        }
        Ok(variables)
    }

    /// Says why the host's value cannot be used in this string, if it cannot.
    fn refusal(&self, name: &String, value: &str) -> Option<String> {
        let shown = || quoted_word(name);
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

impl JinjaStrings {
    pub fn add(&mut self, text: &str) -> Result<(), StringFailure> {
        // The parser stops at the first token that has an error, and reports it.
        let tokens = Vec::from_iter(tokenize(text, false, ENVIRONMENT.syntax().clone()).map_while(Result::ok));
        nesting::check(&tokens)?;
        let program = Program::compile(&ENVIRONMENT, text, &tokens).map_err(|error| describe(&error, Some(text)))?;
        let variables = Variables::of(text, BTreeSet::from_iter(&program.variables), &Uses::of(&tokens))?;
        self.strings.push(JinjaString { program, variables });
        Ok(())
    }

    /// Fills each string, in the order in which they were added. If some are left out, the last result is a failure.
    pub fn fill(&self, host: &Arc<dyn HostValues>) -> Vec<Result<String, StringFailure>> {
        let ration = self.overruns.ration(host.name());
        let budget = Arc::new(HostBudget::new(ration.unwrap_or(Cost::LIMIT)));
        let context = Arc::new(HostContext { host: host.clone(), budget, missing: Mutex::default() });
        // The fuel is a setting of the environment, and differs from string to string.
        let mut environment = ENVIRONMENT.clone();
        let mut results = Vec::with_capacity(self.strings.len());
        let mut failed_strings = 0;
        for string in &self.strings {
            match string.fill(&mut environment, &context) {
                Ok(text) => results.push(Ok(text)),
                Err(Unfilled::Mistake(failure)) => {
                    results.push(Err(failure));
                    failed_strings += 1;
                    if failed_strings > MOST_FAILED_STRINGS {
                        break;
                    }
                }
                Err(Unfilled::PastLimit(mut failure)) => {
                    if ration.is_some() {
                        failure.cause = format!(
                            "the template has passed a limit for {MOST_OVERRUNS} other hosts, so it is stopped early \
                             wherever it is slow; mend that, and then edit the template to have it tried again"
                        );
                    } else {
                        self.overruns.note_overrun(host.name());
                    }
                    results.push(Err(failure));
                    return results;
                }
            }
        }
        if failed_strings == 0 {
            self.overruns.note_success(host.name(), context.budget.spent());
        }
        results
    }
}

impl JinjaString {
    fn fill(&self, environment: &mut Environment, context: &Arc<HostContext>) -> Result<String, Unfilled> {
        for name in &self.variables.all {
            let value = context.paid_value(name).map_err(|error| Unfilled::PastLimit(describe(&error, None)))?;
            if let Some(cause) = value.and_then(|value| self.variables.refusal(name, value)) {
                return Err(Unfilled::Mistake(StringFailure { line: 1, cause }));
            }
        }
        let filled = self.program.run(environment, Value::from_dyn_object(context.clone()), &context.budget);
        let missing = std::mem::take(&mut *context.missing.lock().unwrap_or_else(PoisonError::into_inner));
        let error = match filled {
            Ok(text) => match self.variables.unguarded.iter().find(|name| missing.contains(name)) {
                Some(name) => Error::new(ErrorKind::UndefinedError, format!("`{name}` is undefined")),
                None => return Ok(text),
            },
            Err(error) => error,
        };
        let mut failure = describe(&error, None);
        if error.kind() == ErrorKind::OutOfFuel {
            return Err(Unfilled::PastLimit(failure));
        }
        if error.kind() == ErrorKind::UndefinedError
            && let Some(meant) = missing.last().and_then(|name| context.host.variable_like(name))
        {
            failure.cause += &format!("; did you mean `{meant}`?");
        }
        Err(Unfilled::Mistake(failure))
    }
}

#[derive(Debug)]
struct HostContext {
    host: Arc<dyn HostValues>,
    budget: Arc<HostBudget>,
    /// The names that the current string asked for and the host does not have.
    missing: Mutex<Vec<String>>,
}

impl HostContext {
    /// A value is copied each time that it is read, and a name that the host does not have is compared with all that
    /// it has.
    fn paid_value(&self, name: &str) -> Result<Option<&str>, Error> {
        let value = self.host.value_of(name);
        let bytes = match value {
            Some(value) => value.len() as u64,
            None => self.host.variable_count() as u64 * VALUE_BYTES,
        };
        self.budget.spend_work(name.len() as u64 + bytes)?;
        Ok(value)
    }

    fn variable(&self, name: &str) -> Result<Option<Value>, Error> {
        if name == "macs" {
            let macs = self.host.macs();
            self.budget.spend_work(macs.len() as u64 * VALUE_BYTES)?;
            return Ok(Some(macs.iter().map(String::as_str).collect()));
        }
        let value = self.paid_value(name)?;
        if value.is_none() {
            self.missing.lock().unwrap_or_else(PoisonError::into_inner).push(name.to_owned());
        }
        Ok(value.map(Value::from))
    }
}

impl Object for HostContext {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        if name == guards::BUDGET {
            return Some(Value::from_dyn_object(self.budget.clone()));
        }
        // MiniJinja fails with an error that it is given as a value.
        match self.variable(name) {
            Ok(value) => value,
            Err(error) => Some(Value::from(error)),
        }
    }
}

/// Puts MiniJinja's error in our own words. `source` is the string, which only an error of syntax needs.
fn describe(error: &Error, source: Option<&str>) -> StringFailure {
    let line = error.line().unwrap_or(1);
    let detail = shortened(error.detail().unwrap_or_default());
    let source_line = source.and_then(|source| source.lines().nth(line.saturating_sub(1)));
    let has_go_syntax = source_line.is_some_and(|written| written.contains("{{.") || written.contains("{{ ."));
    let cause = match error.kind() {
        ErrorKind::UndefinedError if !detail.is_empty() => {
            format!("{detail} or empty; give the host a value, or the template a | default(…)")
        }
        ErrorKind::OutOfFuel if detail.is_empty() => {
            format!("the template passes its limit of {MAX_TEMPLATE_STEPS} steps or about 1 MB for one host")
        }
        ErrorKind::OutOfFuel => format!("the template passes its limit of {detail}"),
        ErrorKind::SyntaxError if ["include", "import", "extends"].iter().any(|word| detail.contains(word)) => {
            "a template cannot read files".to_owned()
        }
        ErrorKind::SyntaxError if has_go_syntax => {
            "this is Go's syntax; write {{ name }} with no dot, or put {% raw %} and {% endraw %} around text for the \
             host"
                .to_owned()
        }
        ErrorKind::SyntaxError => {
            format!("it is not valid Jinja, {detail}; put {{% raw %}} and {{% endraw %}} around text for the host")
        }
        kind => format!("{kind} in the template, {detail}").trim_end_matches(", ").to_owned(),
    };
    StringFailure { line, cause }
}
