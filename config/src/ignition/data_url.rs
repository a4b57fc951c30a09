//! `data:` URLs, as strictly as Ignition reads them.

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

/// Why a data URL cannot be decoded. It never quotes the URL.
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

/// A base64 data URL of the bytes.
pub fn data_url(bytes: &[u8]) -> String {
    format!("data:;base64,{}", BASE64_STANDARD.encode(bytes))
}

/// Percent-encodes. Pieces can be joined afterwards, and the result needs no escaping in JSON.
pub fn escape(bytes: &[u8]) -> String {
    let mut escaped = String::with_capacity(bytes.len() + bytes.len() / 4);
    escaped.extend(percent_encode(bytes, ESCAPED));
    escaped
}

/// The bytes of a data URL, percent-encoded or base64. It does not decompress them.
pub fn decode_data_url(url: &str) -> Result<Vec<u8>, DataUrlError> {
    let (is_base64, data) = payload(url)?;
    decode(is_base64, data)
}

/// At least that many of its first bytes, if it has them.
pub fn decode_start(url: &str, length: usize) -> Result<Vec<u8>, DataUrlError> {
    let (is_base64, data) = payload(url)?;
    decode(is_base64, data.get(..4 * length).unwrap_or(data))
}

fn decode(is_base64: bool, data: &str) -> Result<Vec<u8>, DataUrlError> {
    if is_base64 {
        return GO_BASE64.decode(data).map_err(|_| DataUrlError::Base64);
    }
    let (mut bytes, mut pieces) = (Vec::with_capacity(data.len()), data.as_bytes().split(|byte| *byte == b'%'));
    bytes.extend_from_slice(pieces.next().unwrap_or_default());
    for (digits, rest) in pieces.filter_map(<[u8]>::split_first_chunk::<2>) {
        bytes.push(digits.iter().fold(0, |sum, digit| sum << 4 | char::from(*digit).to_digit(16).unwrap_or(0) as u8));
        bytes.extend_from_slice(rest);
    }
    Ok(bytes)
}

/// Whether it could be decoded.
pub fn check_data_url(url: &str) -> Result<(), DataUrlError> {
    let (is_base64, data) = payload(url)?;
    // Only the last group can be padded or short, and any four digits before it decode.
    let (groups, last) = data.as_bytes().split_at(data.len().saturating_sub(1) / 4 * 4);
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() | (*byte == b'+') | (*byte == b'/');
    let is_sound =
        !is_base64 || (groups.iter().fold(true, |all, byte| all & is_digit(byte)) && GO_BASE64.decode(last).is_ok());
    is_sound.then_some(()).ok_or(DataUrlError::Base64)
}

/// With whether it is base64. If not, it is sound.
fn payload(url: &str) -> Result<(bool, &str), DataUrlError> {
    let rest = url.strip_prefix("data:").ok_or(DataUrlError::Scheme)?;
    match after_header(rest).ok_or(DataUrlError::Header)? {
        (false, data) if !data.bytes().fold(true, |all, byte| all & may_stand_unescaped(byte)) => {
            Err(DataUrlError::Unescaped)
        }
        (false, data) if !has_valid_escapes(data) => Err(DataUrlError::Escape),
        sound => Ok(sound),
    }
}

fn may_stand_unescaped(byte: u8) -> bool {
    byte.is_ascii_graphic()
        && !matches!(byte, b'<' | b'>' | b'#' | b'"' | b'[' | b'\\' | b']' | b'^' | b'`' | b'{'..=b'}')
}

fn after_header(text: &str) -> Option<(bool, &str)> {
    let (media_type, mut rest) = token(text);
    if !media_type.is_empty() {
        MEDIA_TYPES.iter().find(|known| media_type.starts_with(**known))?;
        rest = token(rest.strip_prefix('/')?).1;
    }
    while let Some(parameter) = rest.strip_prefix(';') {
        rest = match token(parameter) {
            ("", _) => return None,
            ("base64", after) if after.starts_with(',') => return Some((true, &after[1..])),
            (_, after) => after_parameter_value(after.strip_prefix('=')?)?,
        };
    }
    Some((false, rest.strip_prefix(',')?))
}

fn after_parameter_value(text: &str) -> Option<&str> {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = token(text);
        return (!value.is_empty() && has_valid_escapes(value)).then_some(rest);
    };
    let mut characters = quoted.chars();
    loop {
        match characters.next().filter(char::is_ascii)? {
            '"' => return Some(characters.as_str()),
            '\\' => characters.next().filter(|escaped| "abfnrtv\\\"xuU01234567".contains(*escaped))?,
            other => other,
        };
    }
}

fn token(text: &str) -> (&str, &str) {
    let ends_it = |character: char| !character.is_ascii_graphic() || "()<>@,;:\\\"/[]?=".contains(character);
    text.split_at(text.find(ends_it).unwrap_or(text.len()))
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
