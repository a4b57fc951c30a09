//! CSV as spreadsheets save it and people type it.

use std::borrow::Cow;

pub(crate) const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];

pub(crate) struct Row {
    pub line: u32,
    /// Without the spaces around them.
    pub cells: Vec<String>,
}

/// What a formula leaves when it fails, in any language: `#REF!`, `#NAME?`, `#N/A`, `Err:502`.
pub(crate) fn is_failed_formula(cell: &str) -> bool {
    let is_code = |code: &str| {
        let is_shouted = code.contains(char::is_uppercase) && !code.contains(|it: char| it.is_lowercase() || it == ' ');
        is_shouted && (code.ends_with(['!', '?']) || ["N/A", "N/B", "N/D", "NV", "Н/Д"].contains(&code))
    };
    cell.strip_prefix('#').is_some_and(is_code)
        || cell.strip_prefix("Err:5").is_some_and(|rest| rest.parse::<u8>().is_ok())
}

/// With every line ending in a line feed alone.
pub(crate) fn with_line_feeds(text: &str) -> Cow<'_, str> {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text.into() }
}

/// The rows of text whose lines are numbered from `first_line`. It fails with the line of a quote that is never closed.
pub(crate) fn rows(text: &str, first_line: u32, delimiter: u8) -> Result<Vec<Row>, u32> {
    let text = tighten_quotes(text, delimiter.into()).map_err(|line| first_line + line)?;
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
    // Text that is UTF-8 and in memory gives no errors.
    let row = |record: csv::StringRecord| {
        let (byte, line) = record.position().map_or((0, 1), |it| (it.byte() as usize, it.line() as usize));
        // The position is that of the empty lines before it.
        let skipped = text.as_bytes().iter().skip(byte).take_while(|byte| **byte == b'\n').count();
        Row { line: first_line + (line - 1 + skipped) as u32, cells: record.iter().map(trimmed).collect() }
    };
    Ok(reader.records().flatten().map(row).collect())
}

/// A value of several lines keeps the break at its end.
fn trimmed(cell: &str) -> String {
    let is_blank = |letter: char| letter.is_whitespace() || matches!(letter, '\u{200b}' | '\u{feff}');
    match cell.trim_matches(is_blank) {
        several if several.contains('\n') => cell.trim_matches([' ', '\t']).to_owned(),
        one => one.to_owned(),
    }
}

/// Drops the spaces before an opening quote, where the reader would take the quote for text. It would also take the rest of
/// the file for a cell whose quote is never closed, so that gives the number of lines before it.
fn tighten_quotes(text: &str, delimiter: char) -> Result<String, u32> {
    let (mut tight, mut cell_start, mut line) = (String::with_capacity(text.len()), Some(0), 0);
    let mut letters = text.chars().peekable();
    while let Some(letter) = letters.next() {
        match (letter, cell_start) {
            ('"', Some(start)) => {
                let opened_at = line;
                tight.truncate(start);
                tight.push('"');
                loop {
                    let inner = letters.next().ok_or(opened_at)?;
                    line += u32::from(inner == '\n');
                    tight.push(inner);
                    if inner == '"' {
                        let Some(doubled) = letters.next_if_eq(&'"') else { break };
                        tight.push(doubled);
                    }
                }
                // Then it was the next quoted cell's opening quote that closed it.
                if line > opened_at && letters.peek().is_some_and(|next| !next.is_whitespace() && *next != delimiter) {
                    return Err(opened_at);
                }
                cell_start = None;
            }
            _ => {
                tight.push(letter);
                line += u32::from(letter == '\n');
                let ends_cell = letter == delimiter || letter == '\n';
                cell_start = if ends_cell { Some(tight.len()) } else { cell_start.filter(|_| letter.is_whitespace()) };
            }
        }
    }
    Ok(tight)
}
