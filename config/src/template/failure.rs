//! Says why one string of a template cannot be filled in.

pub struct StringFailure {
    /// The line counts from the start of the string, and not of the file.
    pub line: usize,
    pub cause: String,
}
