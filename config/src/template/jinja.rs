//! The strings of one template that hold Jinja, compiled once and filled for each Host.

use std::sync::Arc;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Object, Value};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior};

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
    /// For each string, the variables that it has beside other text.
    embedded: Vec<Vec<String>>,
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
        Self { environment, embedded: Vec::new() }
    }

    pub fn add(&mut self, text: &str) -> Result<(), Failure> {
        let name = self.embedded.len().to_string();
        let compiled = self.environment.add_template_owned(name.clone(), text.to_owned());
        let variables = compiled.and_then(|()| Ok(self.environment.get_template(&name)?.undeclared_variables(false)));
        let inner = text.trim().strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
        let is_whole = inner.is_some_and(|inner| !has_jinja(inner) && !inner.contains("}}"));
        let embedded = self.embedded.push_mut(Vec::new());
        embedded.extend(variables.map_err(|error| failure(&error, text))?.into_iter().filter(|_| !is_whole));
        embedded.sort();
        Ok(())
    }

    /// Each string in the order in which it was added, until the fuel is spent.
    pub fn fill(&self, host: &Arc<Host>) -> Vec<Result<String, Failure>> {
        let (context, mut spent) = (Value::from_object(Context(host.clone())), 0);
        let fill = |(position, embedded): (usize, &Vec<String>)| {
            let has_break = |name: &&String| host.value_of(name).is_some_and(|value| value.contains(['\n', '\r']));
            if let Some(name) = embedded.iter().find(has_break) {
                let cause =
                    format!("the value of {} has a line break, so it may only be a whole string", quoted_word(name));
                return Some(Err(Failure { line: 1, cause }));
            }
            let template = self.environment.get_template(&position.to_string()).ok().filter(|_| spent <= FUEL)?;
            let filled = template.render_captured(context.clone());
            spent += match &filled {
                Ok(filled) => filled.state().fuel_levels().map_or(0, |(consumed, _)| consumed),
                Err(error) if error.kind() == ErrorKind::OutOfFuel => FUEL + 1,
                Err(_) => FUEL / 10,
            };
            let filled = filled.map(|it| it.into_output());
            let is_spent = spent > FUEL && filled.is_ok();
            Some(
                if is_spent { Err(ErrorKind::OutOfFuel.into()) } else { filled }
                    .map_err(|error| failure(&error, template.source())),
            )
        };
        self.embedded.iter().enumerate().map_while(fill).collect()
    }
}

#[derive(Debug)]
struct Context(Arc<Host>);

impl Object for Context {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match key.as_str()? {
            "macs" => Some(self.0.spec.macs.iter().map(String::as_str).collect()),
            name => self.0.value_of(name).map(Value::from),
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
