//! One file of a directory: what it is, and the objects that come of it.

use super::{Folder, foreign, reading};
use crate::butane::LocalFiles;
use crate::document;
use crate::finding::Finding;
use crate::manifest::Snapshot;
use crate::rule::Rule;

pub(super) const BUTANE_EXTENSIONS: [&str; 3] = ["bu", "butane", "fcc"];
/// Those of the files that are read, in any case.
pub const EXTENSIONS: [&str; 7] = ["bu", "butane", "fcc", "ign", "json", "yaml", "yml"];

#[derive(Debug, PartialEq)]
pub(crate) enum FileKind {
    Empty,
    /// Kubernetes objects, or text that may have been meant as such.
    Manifests,
    /// Butane or Ignition that a pool or a host takes.
    InFolder,
    /// Butane of the `openshift` variant.
    OpenShift,
    /// Any other Butane or Ignition.
    Standalone,
    /// Another program's.
    Foreign,
    /// With the files that it takes as patches or data.
    Kustomization(Vec<String>),
    /// A mistake among a server's files, and elsewhere another program's: one of ours with `{{ … }}` or `$NAME` still to be
    /// filled in, or a `hosts.csv` without our columns.
    Doubtful,
}

pub struct SourceFile {
    /// As findings name it.
    pub(crate) path: String,
    /// From the top of its directory. It is empty for a file that was named alone.
    pub(crate) relative: String,
    pub(crate) kind: FileKind,
    /// As a server takes them.
    pub(crate) objects: Snapshot,
}

impl SourceFile {
    /// `relative` is its path from the top of its directory, or empty for a file that stands alone.
    pub fn read(path: &str, relative: &str, bytes: &[u8], locals: &mut dyn LocalFiles) -> Self {
        let file = Self::new(path, relative);
        let text = match document::text_of_file(path, bytes) {
            Ok(text) if text.trim().is_empty() && !(relative.is_empty() && has_extension(path, &["ign"])) => {
                return Self { kind: FileKind::Empty, ..file };
            }
            Ok(text) => text,
            Err(error) => return file.with_error(error),
        };
        reading::read(file, bytes, &text, locals)
    }

    /// It could have held anything, so it holds every pool.
    pub fn unreadable(path: &str, relative: &str, cause: &str) -> Self {
        Self::new(path, relative).with_error(Finding::error(path, cause).with_id(Rule::Unreadable))
    }

    fn new(path: &str, relative: &str) -> Self {
        let (path, relative) = (path.to_owned(), relative.to_owned());
        Self { path, relative, kind: FileKind::Manifests, objects: Snapshot::default() }
    }

    fn with_error(mut self, error: Finding) -> Self {
        self.objects.add_finding(error);
        self
    }

    /// See [`Snapshot::shrink`].
    pub fn shrink(&mut self, packer: &mut crate::packing::Packer) {
        self.objects.shrink(packer);
    }

    pub fn is_empty(&self) -> bool {
        self.kind == FileKind::Empty
    }

    /// Whether it holds nothing for us, as a file may also seem to while it is being written.
    pub fn is_foreign(&self) -> bool {
        self.kind == FileKind::Foreign
    }

    /// Whether it is Butane or Ignition that nothing serves.
    pub fn is_standalone(&self) -> bool {
        self.kind == FileKind::Standalone
    }

    /// The one at the top of its directory.
    pub(crate) fn is_host_table(&self) -> bool {
        self.relative.eq_ignore_ascii_case(super::HOST_TABLE)
    }

    pub(crate) fn folder(&self) -> Option<Folder<'_>> {
        Folder::of(&self.relative)
    }
}

pub(super) fn has_extension(path: &str, extensions: &[&str]) -> bool {
    path.rsplit_once('.').is_some_and(|(_, own)| extensions.iter().any(|known| own.eq_ignore_ascii_case(known)))
}

/// By its name, or by its `variant`.
pub fn is_butane(path: &str, bytes: &[u8]) -> bool {
    let first = || document::parse(path, bytes).ok()?.documents.into_iter().next();
    has_extension(path, &BUTANE_EXTENSIONS) || first().is_some_and(|first| foreign::is_butane(&first.value, false))
}
