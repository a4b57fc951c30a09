//! `hosts.csv`: a Host for each row.

use std::collections::HashSet;
use std::sync::Arc;

use crate::document::table::{self, DELIMITERS, Row};
use crate::finding::{Finding, Severity, listed, quoted_word};
use crate::limits::MAX_HOSTS;
use crate::manifest::{Host, HostSpec, split_macs, variable_name};
use crate::names::is_valid_name;
use crate::rule::Rule;

pub const HOST_TABLE: &str = "hosts.csv";
/// For a title, or notes.
const MOST_LINES_ABOVE_HEADER: usize = 100;
const MOST_COLUMNS: usize = 1000;

pub struct Header {
    /// As templates write them. One with no name is passed over.
    columns: Vec<String>,
    delimiter: u8,
    line: u32,
}

impl Header {
    /// The first line that has the columns `name` and `pool`.
    pub fn find(text: &str) -> Option<Self> {
        Self::candidates(&table::with_line_feeds(text))
            .find(|it| it.position("name").and(it.position("pool")).is_some())
    }

    /// For a table in which [`Self::find`] finds none.
    pub fn describe_lack(text: &str) -> String {
        let cause = "it has no header: a row with the columns name and pool, between commas, semicolons or tabs";
        match Self::candidates(&table::with_line_feeds(text)).find(|it| it.columns.len() > 1) {
            Some(Self { columns, line, .. }) => {
                format!("{cause}; line {line} has {}", listed(columns.iter().map(String::as_str)))
            }
            None => cause.to_owned(),
        }
    }

    /// Each of the first lines, with each delimiter.
    fn candidates(text: &str) -> impl Iterator<Item = Self> {
        text.lines().zip(1..).take(MOST_LINES_ABOVE_HEADER).flat_map(|(written, line)| {
            DELIMITERS.into_iter().filter_map(move |delimiter| {
                let cells = table::rows(written, line, delimiter).ok()?.pop()?.cells;
                let mut columns = Vec::from_iter(cells.iter().map(|cell| variable_name(cell)));
                while columns.pop_if(|last| last.is_empty()).is_some() {}
                Some(Self { columns, delimiter, line })
            })
        })
    }

    fn position(&self, wanted: &str) -> Option<usize> {
        self.columns.iter().position(|column| column == wanted)
    }

    /// The rows beneath it. An error here could concern any of them.
    pub fn read_hosts(&self, file: &str, text: &str) -> Result<Vec<Host>, Finding> {
        let refuse = |line, cause: &str| Finding::new(Severity::Error, file, Some(line), cause).with_id(Rule::Syntax);
        self.check_columns().map_err(|cause| refuse(self.line, &cause))?;
        let text = table::with_line_feeds(text);
        let body = text.splitn(self.line as usize + 1, '\n').nth(self.line as usize).unwrap_or_default();
        if body.lines().filter(|line| line.contains(char::is_alphanumeric)).count() > 10 * MAX_HOSTS {
            return Err(refuse(self.line, &too_many()));
        }
        let mut rows = table::rows(body, self.line + 1, self.delimiter)
            .map_err(|line| refuse(line, "a quote opens here, and is not closed"))?;
        if let Some((opened, line)) = self.swallowed_row(body, &rows) {
            let cause = format!(
                "a quote opens here and takes in line {line}, which looks like a row; write out a ditto mark, and double a quote within a cell"
            );
            return Err(refuse(opened, &cause));
        }
        rows.retain(|row| self.is_a_hosts(row));
        if let Some(last) = rows.last().filter(|last| last.cells.len() < self.columns.len() && !text.ends_with('\n')) {
            let cause =
                "the file ends within this row, as if it was cut short; give the row all its cells, or a line break";
            return Err(refuse(last.line, cause));
        }
        if let Some(surplus) = rows.get(MAX_HOSTS) {
            return Err(refuse(surplus.line, &too_many()));
        }
        let file = Arc::from(file);
        Ok(rows.into_iter().map(|row| self.host(&file, row)).collect())
    }

    fn check_columns(&self) -> Result<(), String> {
        if self.columns.len() > MOST_COLUMNS {
            return Err(format!("it has more than the limit of {MOST_COLUMNS} columns"));
        }
        let is_repeated = |(position, column): &(usize, &String)| self.columns[..*position].contains(column);
        // Each of several columns `mac` adds to the host's.
        match self.columns.iter().enumerate().filter(|(_, it)| !matches!(it.as_str(), "" | "mac")).find(is_repeated) {
            Some((_, column)) => Err(format!("the column {} is repeated; rename one", quoted_word(column))),
            None => Ok(()),
        }
    }

    /// Two stray quotes make one cell of the rows between them. Returns the line of the first, and of such a row.
    fn swallowed_row(&self, body: &str, rows: &[Row]) -> Option<(u32, u32)> {
        let (name, pool) = (self.position("name")?, self.position("pool")?);
        let pools: HashSet<_> = rows.iter().filter_map(|row| Some(row.cells.get(pool)?.as_str())).collect();
        let looks_like_a_row = |written: &str| {
            let cells =
                Vec::from_iter(written.split(char::from(self.delimiter)).map(|cell| cell.trim().trim_matches('"')));
            let [name, pool] = [name, pool].map(|position| cells.get(position).filter(|cell| is_valid_name(cell)));
            name.and(pool)
                .is_some_and(|pool| pools.contains(pool) || (cells.len() > 2 && cells.len() == self.columns.len()))
        };
        let mut last_opened = None;
        body.lines().zip(self.line + 1..).filter(|(written, _)| looks_like_a_row(written)).find_map(|(_, line)| {
            let opened = rows.get(rows.partition_point(|row| row.line <= line).checked_sub(1)?)?.line;
            (last_opened.replace(opened) == Some(opened)).then_some((opened, line))
        })
    }

    /// Not one that is empty, a comment, or the header of a second file that was appended.
    fn is_a_hosts(&self, Row { cells, .. }: &Row) -> bool {
        let is_header = || {
            cells.len() >= self.columns.len()
                && self.columns.iter().zip(cells).all(|(column, cell)| *column == variable_name(cell))
        };
        let is_comment = cells.first().is_some_and(|first| first.starts_with('#') && !table::is_failed_formula(first))
            && self.columns.first().is_some_and(|first| matches!(first.as_str(), "name" | "pool" | "mac"));
        cells.iter().any(|cell| !cell.is_empty()) && !is_comment && !is_header()
    }

    fn host(&self, file: &Arc<str>, Row { line, cells }: Row) -> Host {
        let (mut name, mut spec, mut is_unclear) = (String::new(), HostSpec::default(), false);
        let filled = cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        for (column, cell) in self.columns.iter().zip(cells).filter(|(_, cell)| !cell.is_empty()) {
            match column.as_str() {
                "" => {}
                "name" => name = cell,
                "pool" => spec.pool = cell,
                "mac" | "macs" => spec.macs.extend(split_macs(&cell)),
                "uuid" => spec.uuid = cell,
                "serial" => spec.serial = cell,
                "disk" => spec.disk = cell,
                "image" => spec.image = cell,
                "checkin" | "check_in" => {
                    spec.check_in = ["true", "yes", "1", "false", "no", "0"]
                        .iter()
                        .position(|it| cell.eq_ignore_ascii_case(it))
                        .map(|it| it < 3);
                    is_unclear = spec.check_in.is_none();
                }
                _ => drop(spec.vars.insert(column.clone(), cell)),
            }
        }
        let mut host = Host::of_row(file, line, name, spec);
        host.findings.extend(is_unclear.then(|| host.error(Rule::HostField, "checkIn: it must be true or false")));
        if filled > self.columns.len() {
            let (columns, delimiter) = (self.columns.len(), char::from(self.delimiter));
            let cause = format!(
                "the row has too many cells: {filled}, and the header has {columns}; put a cell with {delimiter:?} in quotes, \
                 or give each column a heading"
            );
            // Its cells may have shifted, so nothing else that is said of them would help.
            host.findings = vec![host.error(Rule::HostField, &cause)];
        }
        host
    }
}

fn too_many() -> String {
    format!("it has more than the limit of {MAX_HOSTS} hosts")
}
