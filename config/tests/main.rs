//! Tests of the public API, one module for each subject.
