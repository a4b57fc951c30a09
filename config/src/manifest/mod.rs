//! Kubernetes objects: the kinds that rendering reads, and the snapshot that holds them with all others.

mod arguments;
mod boot_image;
mod census;
mod contents;
mod controller;
mod hardware;
mod host;
mod host_index;
mod image_os;
mod index;
mod leftovers;
mod machine_config;
mod object;
mod pool;
mod rendered;
mod selector;
mod set;
mod shrinking;
mod skipped;
mod snapshot;
mod static_address;
mod user_data;

pub(crate) use arguments::{Conflict, kernel_arguments, shown, stated_arguments, words};
pub use boot_image::{ARCHITECTURES, BootImages, ImageFile, ImageFiles, ImageSpec};
pub(crate) use census::{SetCounts, Sets};
pub use controller::ControllerConfig;
pub(crate) use hardware::split_macs;
pub use hardware::{parse_disk, parse_mac, parse_uuid};
pub(crate) use host::variable_name;
pub use host::{Host, HostSpec};
pub use image_os::{ImageOs, release_fault};
pub use leftovers::{Leftovers, ObjectName};
pub(crate) use machine_config::{MachineConfig, Settings, keep_tang_advertisements};
pub(crate) use object::Translated;
pub use object::{Object, is_rendered};
pub use pool::Pool;
pub(crate) use rendered::Position;
pub use rendered::{Declared, Origins, Overlay, Rendered, Unreadable, rendered_pool};
pub(crate) use selector::LabelIndex;
pub(crate) use set::Membership;
pub use set::{is_set_name, mark_as_set, mark_for_pruning, remove_marks};
pub(crate) use skipped::is_cut_short;
pub use snapshot::Snapshot;
pub use user_data::UserDataSettings;

pub(crate) type Labels = std::collections::BTreeMap<String, String>;
