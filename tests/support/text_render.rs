//! A render for a test that calls the store itself.

use mcs_packing::PackedText;
use mcs_store::{Digest, Publishable, Served};

pub struct TextRender {
    served: Served,
    config: String,
    additions: String,
}

impl TextRender {
    pub fn new(name: &str, config: String, additions: &str) -> Self {
        let served =
            Served { name: name.into(), config: Digest::of(&config), additions: Digest::of(additions), pinned: false };
        Self { served, config, additions: additions.to_owned() }
    }
}

impl Publishable for TextRender {
    fn served(&self) -> &Served {
        &self.served
    }

    fn values(&self) -> [PackedText; 2] {
        [PackedText::alone(&self.config), PackedText::alone(&self.additions)]
    }
}
