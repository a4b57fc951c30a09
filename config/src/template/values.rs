//! Says what a template can ask about the host that it is filled in for.

use std::fmt::Debug;

pub trait HostValues: Debug + Send + Sync {
    fn name(&self) -> &str;

    fn macs(&self) -> &[String];

    /// Looks a variable up by its name, in any case. An empty value counts as absent.
    fn value_of(&self, name: &str) -> Option<&str>;

    fn variable_count(&self) -> usize;

    /// Returns the variable that an unknown name may have meant.
    fn variable_like(&self, name: &str) -> Option<String>;
}
