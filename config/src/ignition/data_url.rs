//! Encodes `data:` URLs, and decodes them as strictly as Ignition does.

use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::url::has_valid_escapes;

/// Go ignores the spare bits of the last base64 digit.
const GO_BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b'/').remove(b':').remove(b',');
const MEDIA_TYPES: [&str; 9] = ["text", "image", "audio", "video", "application", "message", "multipart", "x-", "X-"];

/// The reason why a data URL cannot be decoded. The message never quotes the URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DataUrlError {
    #[error("it does not start with \"data:\"")]
    Scheme,
    #[error("the data URL must start with \"data:,\", \"data:;base64,\" or a media type and a comma")]
    Header,
    #[error("the data URL has a space, a quote, a bracket or another character that must be percent-encoded")]
    Unescaped,
    #[error("the data URL has a % that two hex digits do not follow; write a percent sign as %25")]
    Escape,
    #[error("the data URL is not valid base64; look for spaces, missing padding or a cut-off end")]
    Base64,
}

/// Returns a base64 data URL of the bytes.
pub fn data_url(bytes: &[u8]) -> String {
    format!("data:;base64,{}", BASE64_STANDARD.encode(bytes))
}

/// Percent-encodes the bytes. Pieces can be joined afterwards, and the result needs no escaping in JSON.
pub fn escape(bytes: &[u8]) -> String {
    let mut escaped = String::with_capacity(bytes.len() + bytes.len() / 4);
    escaped.extend(percent_encode(bytes, ESCAPED));
    escaped
}

/// Returns the bytes of a data URL, whether percent-encoded or base64. It does not decompress them.
pub fn decode_data_url(url: &str) -> Result<Vec<u8>, DataUrlError> {
    payload(url)?.decode()
}

/// Decodes only the start of a data URL. The result has at least `length` bytes, if the URL holds that many.
pub fn decode_start(url: &str, length: usize) -> Result<Vec<u8>, DataUrlError> {
    let whole = payload(url)?;
    let start = whole.data.get(..4 * length).unwrap_or(whole.data);
    Payload { data: start, ..whole }.decode()
}

/// Checks that a data URL could be decoded, without the cost of decoding it.
pub fn check_data_url(url: &str) -> Result<(), DataUrlError> {
    let Payload { is_base64, data } = payload(url)?;
    if !is_base64 {
        return Ok(());
    }
    // Only the last group can be padded or short, and any four digits before it decode.
    let (groups, last) = data.as_bytes().split_at(data.len().saturating_sub(1) / 4 * 4);
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() | (*byte == b'+') | (*byte == b'/');
    let has_only_digits = groups.iter().fold(true, |so_far, byte| so_far & is_digit(byte));
    if !has_only_digits || GO_BASE64.decode(last).is_err() {
        return Err(DataUrlError::Base64);
    }
    Ok(())
}

/// The part of a data URL that follows the comma.
struct Payload<'a> {
    is_base64: bool,
    data: &'a str,
}

impl Payload<'_> {
    fn decode(&self) -> Result<Vec<u8>, DataUrlError> {
        if self.is_base64 {
            return GO_BASE64.decode(self.data).map_err(|_| DataUrlError::Base64);
        }
        let mut bytes = Vec::with_capacity(self.data.len());
        let mut pieces = self.data.as_bytes().split(|byte| *byte == b'%');
        bytes.extend_from_slice(pieces.next().unwrap_or_default());
        for ([high, low], rest) in pieces.filter_map(<[u8]>::split_first_chunk::<2>) {
            bytes.push(hex_value(*high) << 4 | hex_value(*low));
            bytes.extend_from_slice(rest);
        }
        Ok(bytes)
    }
}

/// [`payload`] has already checked that each escape has two hex digits.
fn hex_value(digit: u8) -> u8 {
    char::from(digit).to_digit(16).unwrap_or(0) as u8
}

/// Finds a URL's payload. A percent-encoded one is checked here, and a base64 one is not.
fn payload(url: &str) -> Result<Payload<'_>, DataUrlError> {
    let rest = url.strip_prefix("data:").ok_or(DataUrlError::Scheme)?;
    let payload = after_header(rest).ok_or(DataUrlError::Header)?;
    if payload.is_base64 {
        return Ok(payload);
    }
    if !payload.data.bytes().fold(true, |so_far, byte| so_far & may_stand_unescaped(byte)) {
        return Err(DataUrlError::Unescaped);
    }
    if !has_valid_escapes(payload.data) {
        return Err(DataUrlError::Escape);
    }
    Ok(payload)
}

fn may_stand_unescaped(byte: u8) -> bool {
    byte.is_ascii_graphic()
        && !matches!(byte, b'<' | b'>' | b'#' | b'"' | b'[' | b'\\' | b']' | b'^' | b'`' | b'{'..=b'}')
}

/// Skips the media type and its parameters. Returns `None` if they are malformed.
fn after_header(text: &str) -> Option<Payload<'_>> {
    let (media_type, mut rest) = token(text);
    if !media_type.is_empty() {
        if !MEDIA_TYPES.iter().any(|known| media_type.starts_with(known)) {
            return None;
        }
        let (_subtype, after) = token(rest.strip_prefix('/')?);
        rest = after;
    }
    while let Some(parameter) = rest.strip_prefix(';') {
        rest = match token(parameter) {
            ("", _) => return None,
            ("base64", after) if after.starts_with(',') => return Some(Payload { is_base64: true, data: &after[1..] }),
            (_, after) => after_parameter_value(after.strip_prefix('=')?)?,
        };
    }
    Some(Payload { is_base64: false, data: rest.strip_prefix(',')? })
}

fn after_parameter_value(text: &str) -> Option<&str> {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = token(text);
        if value.is_empty() || !has_valid_escapes(value) {
            return None;
        }
        return Some(rest);
    };
    let mut characters = quoted.chars();
    loop {
        match characters.next()? {
            '"' => return Some(characters.as_str()),
            '\\' => {
                let escaped = characters.next()?;
                if !"abfnrtv\\\"xuU01234567".contains(escaped) {
                    return None;
                }
            }
            character if !character.is_ascii() => return None,
            _ => {}
        }
    }
}

/// Splits a MIME token, which may be empty, from the text after it.
fn token(text: &str) -> (&str, &str) {
    let ends_token = |character: char| !character.is_ascii_graphic() || "()<>@,;:\\\"/[]?=".contains(character);
    text.split_at(text.find(ends_token).unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn base64_is_sound_exactly_if_it_decodes() {
        let mut payloads = vec![String::new()];
        for _ in 0..9 {
            payloads = payloads.iter().flat_map(|start| ['B', '=', '-'].map(|end| format!("{start}{end}"))).collect();
            for url in payloads.iter().map(|payload| format!("data:;base64,{payload}")) {
                assert_eq!(check_data_url(&url), decode_data_url(&url).map(drop), "{url}");
            }
        }
    }
}
