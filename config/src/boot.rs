//! What a host's data and configs mean for its boot from the network.

use serde_json::{Value, json};

use crate::hazards::Wipes;
use crate::ignition;
use crate::manifest::{Host, Rendered, Settings, kernel_arguments, shown, stated_arguments, static_address};
use crate::schema::{items, text_of};

/// A kernel takes 2,048, and ours need the rest.
const MOST_ARGUMENT_BYTES: usize = 1400;
/// They would replace the pointer.
const RESERVED: [&str; 4] = ["initrd=", "ignition.config.url=", "flatcar.config.url=", "coreos.config.url="];

#[derive(Debug, Default)]
pub struct BootSettings {
    /// Each is one word that no boot loader or shell interprets.
    pub arguments: Vec<String>,
    pub unwanted_arguments: Vec<String>,
    /// The arguments that give a static address.
    pub network: Vec<String>,
}

impl BootSettings {
    /// OpenShift's daemon applies a MachineConfig's own arguments itself, so of those only the consoles are taken.
    pub fn of(host: &Host, pool: &Rendered, overlay: &Rendered, has_daemon: bool) -> Result<Self, String> {
        let part = |rendered: &Rendered| match rendered.config().get("kernelArguments") {
            Some(arguments) => json!({"kernelArguments": arguments}),
            None => json!({}),
        };
        let config = ignition::merge(&[&part(pool), &part(overlay)]);
        let of_pool = stated_arguments(&Value::Null, pool.settings()).map(|(_, word)| word);
        let of_pool = of_pool.filter(|word| !has_daemon || word.starts_with("console="));
        let of_overlay = stated_arguments(&Value::Null, overlay.settings()).map(|(_, word)| word);
        let mut settings = Settings::default();
        for word in of_pool.chain(of_overlay) {
            if settings.kernel_arguments.iter().all(|known| known != word) {
                settings.kernel_arguments.push(word.to_owned());
            }
        }
        let arguments = kernel_arguments(&config, &settings).map_err(|conflict| conflict.cause)?;
        arguments.iter().try_for_each(|argument| check_argument(argument))?;
        if arguments.iter().map(|argument| argument.len() + 1).sum::<usize>() > MOST_ARGUMENT_BYTES {
            return Err(format!("its kernel arguments pass the limit of {MOST_ARGUMENT_BYTES} bytes"));
        }
        Ok(Self {
            arguments: arguments.into_iter().map(str::to_owned).collect(),
            unwanted_arguments: items(&config["kernelArguments"]["shouldNotExist"])
                .iter()
                .map(|it| text_of(it).to_owned())
                .collect(),
            network: static_address(&host.name, |name| {
                host.spec.vars.get(name).map(String::as_str).filter(|it| !it.is_empty())
            })?,
        })
    }
}

impl Wipes {
    /// What a host loses when it merges that overlay over that pool's config.
    pub fn of(pool: &Rendered, overlay: &Rendered) -> Self {
        Self::of_configs(pool.config(), overlay.config())
    }
}

fn check_argument(argument: &str) -> Result<(), String> {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"\"'`\\#{}|&".contains(&byte);
    let cause = if !argument.starts_with(|first: char| first.is_ascii_alphanumeric()) || !argument.bytes().all(is_plain)
    {
        "is not one plain word, which is all that a boot loader can pass on"
    } else if argument.starts_with("coreos.inst.install_dev=") {
        "would install without `fleet arm`; give the disk in the Host's column disk"
    } else if RESERVED.iter().any(|start| argument.starts_with(start)) {
        "is network boot's own to set"
    } else {
        return Ok(());
    };
    Err(format!("among its kernel arguments, {} {cause}", shown(argument)))
}
