//! Reads systemd units: the syntax that Ignition checks before it writes one, their settings and their names.

/// Ignition reads through a buffer, and notices a long line only while this much of it is buffered.
const LONGEST_LINE_BYTES: usize = 2048;
const BUFFER_BYTES: usize = 4096;

/// Returns whether the unit has a setting in an `[Install]` section. An error says what is wrong, and on which line.
pub fn has_install_section(contents: &str) -> Result<bool, String> {
    let mut lexer = UnitLexer { text: contents, at: 0, buffered_to: 0, statement: 0, line_end: 0 };
    lexer.unit().map_err(|cause| describe_error(contents, lexer.statement, cause))
}

/// Words an error in the statement at that offset. The line above gets the blame if it was meant to be continued.
fn describe_error(contents: &str, statement: usize, cause: &str) -> String {
    let line = 1 + contents.bytes().take(statement).filter(|byte| *byte == b'\n').count();
    let Some(obstacle) = contents.get(..statement).and_then(obstacle_to_continuation) else {
        return format!("line {line} of the unit {cause}");
    };
    format!("line {} of the unit has {obstacle} after its \\, so the next line does not continue it", line - 1)
}

/// Names the invisible text, if any, that follows a backslash at the end of the last whole line.
fn obstacle_to_continuation(text: &str) -> Option<&'static str> {
    let (whole_lines, _) = text.rsplit_once('\n')?;
    let (_, rest) = whole_lines.rsplit_once('\\')?;
    if rest == "\r" {
        Some("a Windows line end")
    } else if !rest.is_empty() && !rest.contains('\n') && rest.trim().is_empty() {
        Some("a space")
    } else {
        None
    }
}

/// Returns the last value of a setting, if that value is on one line.
pub fn setting<'a>(contents: &'a str, section: &str, key: &str) -> Option<&'a str> {
    let mut current_section = "";
    let mut found = None;
    for line in contents.lines().map(str::trim) {
        if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            current_section = name;
        } else if let Some((name, value)) = line.split_once('=')
            && current_section == section
            && name.trim() == key
        {
            found = Some(value.trim());
        }
    }
    found.filter(|value| !value.ends_with('\\'))
}

/// Spells a path as it stands in a unit's name, as `systemd-escape --path` does.
pub fn escape_path(path: &str) -> String {
    let mut name = String::new();
    for component in path.split('/').filter(|component| !component.is_empty()) {
        if !name.is_empty() {
            name.push('-');
        }
        for byte in component.bytes() {
            if byte.is_ascii_alphanumeric() || b":_".contains(&byte) || (byte == b'.' && !name.is_empty()) {
                name.push(byte.into());
            } else {
                name += &format!("\\x{byte:02x}");
            }
        }
    }
    if name.is_empty() { "-".to_owned() } else { name }
}

/// Reads a unit as Ignition does, and keeps track of what Ignition's buffer would hold.
struct UnitLexer<'a> {
    text: &'a str,
    at: usize,
    buffered_to: usize,
    /// The offset at which the current section header, comment or setting began.
    statement: usize,
    /// The end of the current line. It is remembered because the length is checked at every character.
    line_end: usize,
}

type Read<T> = Result<T, &'static str>;

impl<'a> UnitLexer<'a> {
    /// Reads the whole unit, and returns whether it has a setting in an `[Install]` section.
    fn unit(&mut self) -> Read<bool> {
        let mut section = None;
        let mut installs = false;
        loop {
            self.statement = self.at;
            self.check_length()?;
            match self.character() {
                None => return Ok(installs),
                Some('[') => section = Some(self.section()?),
                Some('#' | ';') => self.comment()?,
                Some(first) if first.is_whitespace() || section.is_none() => {}
                Some(_) => {
                    self.at = self.statement;
                    self.setting()?;
                    installs |= section == Some("Install");
                }
            }
        }
    }

    fn section(&mut self) -> Read<&'a str> {
        self.check_length()?;
        let name = self.through(b']').strip_suffix(']').ok_or("opens a section name that no ] closes")?;
        self.check_length()?;
        if self.line().trim().is_empty() { Ok(name) } else { Err("has text after a section name") }
    }

    fn comment(&mut self) -> Read<()> {
        self.check_length()?;
        while let line = self.line()
            && line.strip_suffix(' ').unwrap_or(line).ends_with('\\')
        {}
        Ok(())
    }

    fn setting(&mut self) -> Read<()> {
        self.check_length()?;
        loop {
            match self.character() {
                Some('=') => break,
                None | Some('\n' | '\r') => return Err("is not KEY=VALUE; a continued line needs a \\ before it"),
                Some(_) => {}
            }
        }
        loop {
            self.check_length()?;
            if !self.line().ends_with('\\') {
                return Ok(());
            }
        }
    }

    fn check_length(&mut self) -> Read<()> {
        if self.line_end <= self.at {
            let ahead = self.text.get(self.at..).unwrap_or_default();
            self.line_end = self.at + ahead.find(['\n', '\r']).unwrap_or(ahead.len());
        }
        let noticed = self.line_end.min(self.buffered_to) >= self.at + LONGEST_LINE_BYTES;
        if noticed { Err("is longer than 2048 bytes") } else { Ok(()) }
    }

    fn buffered(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..self.buffered_to).unwrap_or_default()
    }

    fn refill(&mut self) {
        self.buffered_to = self.text.len().min(self.at + BUFFER_BYTES);
    }

    fn character(&mut self) -> Option<char> {
        let character = self.text.get(self.at..)?.chars().next()?;
        if self.buffered().len() < character.len_utf8() {
            self.refill();
        }
        self.at += character.len_utf8();
        Some(character)
    }

    fn line(&mut self) -> &'a str {
        let line = self.through(b'\n');
        line.strip_suffix(['\n', '\r']).unwrap_or(line)
    }

    /// Reads up to and including the delimiter, or to the end of the text.
    fn through(&mut self, delimiter: u8) -> &'a str {
        let start = self.at;
        let length = loop {
            match self.buffered().iter().position(|byte| *byte == delimiter) {
                Some(before) => break before + 1,
                None if self.buffered_to == self.text.len() => break self.buffered().len(),
                None if self.buffered().len() == BUFFER_BYTES => self.at = self.buffered_to,
                None => {}
            }
            self.refill();
        };
        self.at += length;
        self.text.get(start..self.at).unwrap_or_default()
    }
}
