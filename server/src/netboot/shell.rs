//! Writes lines of shell in which every argument stays one word of text.

/// Within single quotes a shell interprets nothing, so only such a quote itself needs care.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[derive(Default)]
pub struct Script(pub String);

impl Script {
    /// Adds a line that holds nothing but our own text.
    pub fn line(&mut self, line: &str) {
        self.0 += line;
        self.0.push('\n');
    }

    pub fn command(&mut self, program: &'static str, arguments: &[&str]) {
        let words = Vec::from_iter(arguments.iter().map(|argument| quoted(argument)));
        self.line(&format!("{program} {}", words.join(" ")));
    }

    /// Adds a command that writes the text and a line break. `redirection` is such as `>/etc/file`.
    pub fn write(&mut self, text: &str, redirection: &'static str) {
        self.line(&format!("printf '%s\\n' {} {redirection}", quoted(text)));
    }
}
