//! Names the kinds of note in which the store keeps the ledger.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NoteKind {
    Record,
    Unwritten,
    Former,
    /// In 0.3.0 the declared Hosts' timelines were among these.
    Visitor,
    Token,
    OldArming,
}

impl NoteKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Record => "record",
            Self::Unwritten => "unwritten",
            Self::Former => "former",
            Self::Visitor => "host",
            Self::Token => "token",
            Self::OldArming => "arming",
        }
    }
}
