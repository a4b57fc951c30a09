//! Finds contents that reach the host in another form than was meant.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::AppliedConfig;
use crate::ignition::{GZIP_MAGIC, head};
use crate::rule::Rule;
use crate::schema::{At, Problems};

/// This is a multiple of four, so that base64 which is cut there still decodes.
const HEAD_BYTES: usize = 1024;
/// A shorter word can decode to text by chance.
const SHORTEST_BASE64: usize = 12;
const TEXT_SUFFIXES: &str = "cfg conf crt ini json network nmconnection pem repo rules service sh toml txt yaml yml";

pub fn check(host: &AppliedConfig, problems: &mut Problems) {
    check_spaces(host, problems);
    for file in host.list("storage", "files") {
        let suffix = file.get("path").text().rsplit_once('.').map_or("", |(_, suffix)| suffix);
        for part in [file.get("contents")].into_iter().chain(file.get("append").items()) {
            let Some(head) = head(part.value, HEAD_BYTES) else { continue };
            check_script(&head, suffix, part, problems);
            check_encoding(&head, suffix, part, problems);
        }
    }
}

/// Text that was copied from a web page has no-break spaces, and no program splits words at one.
fn check_spaces(host: &AppliedConfig, problems: &mut Problems) {
    let units = host.list("systemd", "units").flat_map(|unit| unit.get("dropins").items().chain([unit]));
    let keys = host.list("passwd", "users").flat_map(|user| user.get("sshAuthorizedKeys").items());
    let is_prose = |line: &str| line.starts_with(['#', ';']) || line.starts_with("Description=");
    for text in units.map(|unit| unit.get("contents")).chain(keys) {
        if let Some(line) = text.text().lines().position(|line| line.contains('\u{a0}') && !is_prose(line)) {
            let cause = format!("its line {} has a no-break space, which is not a space", line + 1);
            problems.warn(Rule::NoBreakSpace, text, cause);
        }
    }
}

fn check_script(head: &[u8], suffix: &str, part: At, problems: &mut Problems) {
    let first_line = head.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let has_marked_shebang =
        encoding_rs::Encoding::for_bom(head).is_some_and(|(encoding, _)| encoding.decode(head).0.starts_with("#!"));
    let is_script = head.starts_with(b"#!") || suffix == "sh";
    let cause = if has_marked_shebang {
        "the script starts with a byte-order mark, so it cannot start; save it as UTF-8 without one"
    } else if is_script && first_line.ends_with(b"\r") {
        "the script has Windows line ends (CRLF), so it cannot start; save it with LF"
    } else {
        return;
    };
    problems.warn(Rule::ScriptFormat, part.get("source"), cause);
}

fn check_encoding(head: &[u8], suffix: &str, part: At, problems: &mut Problems) {
    let cause = if head.starts_with(GZIP_MAGIC) && TEXT_SUFFIXES.split(' ').any(|known| known == suffix) {
        "the contents are gzip, and the host gets them still compressed; set compression to gzip"
    } else if !matches!(suffix, "b64" | "base64") && is_base64_of_text(head) {
        "the contents are base64 of text, and the host gets them still encoded; give them once, after \"data:;base64,\""
    } else {
        return;
    };
    problems.warn(Rule::UndeclaredEncoding, part.get("source"), cause);
}

/// A key or a token in base64 is meant to be so, and decodes to bytes that are not text.
fn is_base64_of_text(head: &[u8]) -> bool {
    let text = [&b"base64,"[..], b";base64,"].iter().find_map(|mark| head.strip_prefix(*mark)).unwrap_or(head);
    if !text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=\r\n".contains(byte)) {
        return false;
    }
    let mut digits = Vec::from_iter(text.iter().copied().filter(|byte| !b"\r\n".contains(byte)));
    let is_cut = head.len() == HEAD_BYTES;
    if is_cut {
        digits.truncate(digits.len() / 4 * 4);
    }
    if digits.len() < SHORTEST_BASE64 {
        return false;
    }
    BASE64_STANDARD.decode(digits).is_ok_and(|bytes| bytes.starts_with(GZIP_MAGIC) || is_text(&bytes, is_cut))
}

/// Bytes that were cut short may end in the middle of a character.
fn is_text(bytes: &[u8], is_cut: bool) -> bool {
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let spare_bytes = if is_cut { 3 } else { 0 };
    valid.len() + spare_bytes >= bytes.len()
        && !valid.contains(|character: char| character.is_control() && !character.is_ascii_whitespace())
        && (valid.is_ascii() || valid.contains([' ', '\n']))
}
