//! Keeps the committed files that the code generates equal to what it generates.

pub fn assert_current(path: &str, generated: &str) {
    if std::env::var_os("REGENERATE").is_some() {
        std::fs::write(path, generated).unwrap();
    }
    let is_current = std::fs::read_to_string(path).is_ok_and(|committed| committed == generated);
    assert!(is_current, "{path} has drifted from the code; run `REGENERATE=1 cargo test generated`");
}
