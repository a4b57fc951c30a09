//! Reading and writing YAML and JSON.

use mcs_config::*;
use serde_json::{Value, json};

use crate::samples::*;

fn read(text: impl AsRef<[u8]>) -> Vec<Value> {
    parse_documents("a.yaml", text.as_ref()).unwrap()
}

fn refused(text: impl AsRef<[u8]>) -> String {
    said(&parse_documents("a.yaml", text.as_ref()).unwrap_err())
}

fn warnings(text: &str) -> String {
    let mut snapshot = Snapshot::default();
    snapshot.add_file("a.yaml", format!("kind: Other\n{text}").as_bytes());
    said(&snapshot.findings())
}

#[test]
fn unquoted_scalars_mean_what_they_mean_to_kubernetes() {
    let read =
        read("[0644, 0o600, 0x1f, 0b11, 1_000, -7, 420.0, 089, 3.2, yes, Off, y, ~, 3.2.0, 2024-01-02, 1:30, inf]");
    let meant =
        json!([420, 384, 31, 3, 1000, -7, 420, 89, 3.2, true, false, true, null, "3.2.0", "2024-01-02", "1:30", "inf"]);
    assert_eq!(read, [meant]);
}

#[test]
fn quotes_and_tags_decide_the_type() {
    assert_eq!(read("['0644', \"yes\", !!str 1, !!int '2', !!binary aGk=]"), [json!(["0644", "yes", "1", 2, "hi"])]);
}

#[test]
fn windows_encodings_and_line_ends_change_nothing() {
    let text = "\u{feff}unit: |\r\n  [Unit]\r\n  A=é\r\n";
    let utf_16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(text), [json!({"unit": "[Unit]\nA=é\n"})]);
    assert_eq!(read(utf_16), read(text));
}

#[test]
fn joined_files_keep_their_documents_and_lose_the_empty_ones() {
    assert_eq!(read("---\n# none\n---\na: 1\n---\n\u{feff}b: 2\n---\n"), [json!({"a": 1}), json!({"b": 2})]);
    assert_eq!(
        read("{\n\t\"a\": \"\\ud83d\\ude00\"}\n{\"b\": [1, null]}"),
        [json!({"a": "😀"}), json!({"b": [1, null]})]
    );
}

#[test]
fn an_apostrophe_may_be_escaped_in_double_quotes_and_nowhere_else() {
    let text = r#"
"é\'": ["\'", "a\\'b", "\\\'\'", 'c\', 'd\''"\', e\'f] # "\'
plain: a "\'"
block: |
  "\'"
folded: &a !!str "a\'
  \'b"
"#;
    let meant = json!({
        "é'": ["'", r"a\'b", r"\''", r"c\", r#"d\'"\"#, r"e\'f"],
        "plain": r#"a "\'""#,
        "block": "\"\\'\"\n",
        "folded": "a' 'b",
    });
    assert_eq!(read(text), [meant]);
}

#[test]
fn a_comment_needs_no_space_after_a_quote_or_a_bracket() {
    let text = "a: \"1\"#it's\nb: '2'#\"\nc: [#]\n  3,#\n  4]#: x\nd: {}#\ne: |#\n  \"\"#5\nf]#: g\"#h\ni: \"#'#]#\"#";
    let meant = json!({"a": "1", "b": "2", "c": [3, 4], "d": {}, "e": "\"\"#5\n", "f]#": "g\"#h", "i": "#'#]#"});
    assert_eq!(read(text), [meant]);
}

#[test]
fn go_yamls_extras_leave_findings_on_their_lines() {
    assert_says(refused("a: \"\\'\"#\nb: \"\\'\"\nc: \"\\q\""), &["a.yaml:3: error", "backslash"]);
    let said = warnings("a: 1\na: 2\nb: \"\\'\"#\nb: 3");
    assert_says(&said, &["a.yaml:3: warning", "a.yaml:5: warning"]);
    assert_eq!(said.lines().count(), 2);
}

#[test]
fn go_yamls_extras_may_be_on_every_line_of_a_long_file() {
    assert_eq!(read("- \"\\'\"#\n".repeat(20_000)), [json!(vec!["'"; 20_000])]);
}

#[test]
fn a_merge_key_fills_in_and_the_first_of_several_wins() {
    let read = read("- &a {x: 1, z: 1}\n- &b {x: 2, w: 2}\n- {<<: [*a, *b], z: 3}");
    assert_eq!(read[0][2], json!({"x": 1, "w": 2, "z": 3}));
}

#[test]
fn a_merge_key_replaces_the_keys_above_it_with_a_warning() {
    let text = "a: &a {x: 1}\nb: {x: 2, <<: *a}";
    assert_eq!(read(text)[0]["b"], json!({"x": 1}));
    assert_says(warnings(text), &["a.yaml:3: warning", "put << first"]);
}

#[test]
fn a_repeated_key_takes_its_last_value_with_a_warning() {
    assert_eq!(read("a: 1\na: 2"), [json!({"a": 2})]);
    assert_says(warnings("a: 1\na: 2"), &["a.yaml:3: warning", "\"a\" is repeated", "line 2"]);
}

#[test]
fn a_file_with_no_documents_is_a_warning() {
    assert_eq!(
        said(&check(&[("a.yaml".into(), "# none\n".into())]).findings),
        "a.yaml: warning: it holds no documents [empty-file]\n"
    );
}

#[test]
fn text_that_cannot_be_read_is_refused_by_line_and_cause_and_never_quoted() {
    let cases: [(&[u8], &str); 9] = [
        (b"a:\n\tb: SECRET\n", "a.yaml:2: error: it is not valid YAML or JSON: a tab"),
        (b"a: 1\nb: SECRET\xe9\n", "a.yaml:2: error: it is not UTF-8"),
        (b"a: SECRET\n\0\0\0", "a.yaml:2: error: it holds a NUL"),
        (b"a: {{ SECRET }}\n", "template"),
        (b"a: \"SECRET\n", "a.yaml:1: error"),
        (b"```yaml\na: SECRET\n```\n", "Markdown fence"),
        (b"a:\xc2\xa0SECRET\nb: 1\n", "no-break space"),
        (b"a: *SECRET\n", "anchor"),
        (b"a: &a [*a, SECRET]\n", "its own anchor"),
    ];
    for (text, cause) in cases {
        assert_says(refused(text), &[cause]);
        assert!(!refused(text).contains("SECRET"));
    }
}

#[test]
fn yaml_is_laid_out_as_go_lays_it_out() {
    let value = json!({
        "list": [{"a": [], "b": [1, [2]]}, {}],
        "long": format!("{} next", "x".repeat(80)),
        "styles": ["", "yes", "0644", "1:30", "2024-02-29", "2023-02-29", "a: b", "it's", "é", "😀", "\t", "a\n", " a\nb"],
    });
    let expected = format!(
        "list:\n- a: []\n  b:\n  - 1\n  - - 2\n- {{}}\nlong: {}\n  next\nstyles:\n- \"\"\n- \"yes\"\n- \"0644\"\n\
         - \"1:30\"\n- \"2024-02-29\"\n- 2023-02-29\n- 'a: b'\n- it's\n- é\n- \"\\U0001F600\"\n- \"\\t\"\n\
         - |\n  a\n- |2-\n   a\n  b\n",
        "x".repeat(80)
    );
    assert_eq!(to_yaml(&value), expected);
}

#[test]
fn awkward_keys_and_strings_read_back_as_they_were_written() {
    let long = "word  ' ".repeat(40);
    for text in
        ["<<", "a\u{2028}b\nc", "\u{feff}a b", "\n\n", "a\n\n", "- a", "---", "?", "a \nb", "\u{85}", "~", &long]
    {
        let value = json!({"a": text, "b": {text: [text, {text: text}]}});
        assert_eq!(read(to_yaml(&value)), [value], "{text:?}");
    }
}

#[test]
fn a_whole_number_keeps_its_point_in_json_and_loses_it_in_yaml() {
    let [from_json] = &read(r#"{"a": -2.0}"#)[..] else { panic!() };
    assert!(from_json["a"].is_f64());
    assert_eq!(read(to_yaml(from_json)), [json!({"a": -2})]);
}

#[test]
fn a_finding_cannot_steer_a_terminal() {
    let finding = Finding::error("a\u{1b}[2J", "b\n\u{202e}é");
    assert_eq!(finding.to_string(), "a\\u{1b}[2J: error: b\\n\\u{202e}é");
}

#[test]
fn a_block_at_the_end_of_a_file_has_a_line_break_only_if_the_file_does() {
    for (text, value) in
        [("a: |\n  b", "b"), ("a: |\n  b\n", "b\n"), ("a: >\n  b\n  ", "b\n"), ("a: |\n  b\n# c", "b\n")]
    {
        assert_eq!(parse_documents("a.yaml", text.as_bytes()).unwrap()[0]["a"], value, "{text:?}");
    }
}
