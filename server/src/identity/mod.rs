//! Says who a host is, by its token and the pointer that it boots with.

mod issued;
pub mod pointer;
mod pointer_file;
mod pool_pointers;
mod token;

pub use issued::Issued;
pub use pointer_file::{PointerFile, Reference};
pub use pool_pointers::{PoolPointer, PoolPointers};
pub use token::{Claims, LiveStart, Ticket, Token, has_valid_check_digits, is_token_id, new_token_id};
