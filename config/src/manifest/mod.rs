//! Kubernetes objects: the three kinds that rendering reads, and the snapshot that holds them with all others.

mod controller;
mod index;
mod machine_config;
mod object;
mod pool;
mod selector;
mod snapshot;

pub use controller::ControllerConfig;
pub use machine_config::is_rendered;
pub(crate) use machine_config::{MachineConfig, Settings};
pub use object::Object;
pub use pool::Pool;
pub(crate) use selector::LabelIndex;
pub use snapshot::Snapshot;

pub(crate) const MACHINE_CONFIG: &str = "MachineConfig";
pub(crate) const POOL: &str = "MachineConfigPool";
const CONTROLLER_CONFIG: &str = "ControllerConfig";

pub(crate) type Labels = std::collections::BTreeMap<String, String>;
