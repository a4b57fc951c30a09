//! What a host's data and configs mean for its boot from the network.

use std::net::{IpAddr, Ipv4Addr};

use serde_json::{Value, json};

use crate::ignition;
use crate::manifest::{Host, Settings};
use crate::render::{Rendered, kernel_arguments, shown, stated_arguments};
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

/// From the variables `boot_ip`, `boot_gateway` and `boot_dns`, in dracut's syntax.
pub(crate) fn static_address<'a>(
    name: &str,
    variable: impl Fn(&str) -> Option<&'a str>,
) -> Result<Vec<String>, String> {
    let Some(own) = variable("boot_ip") else { return Ok(Vec::new()) };
    let parsed = own.split_once('/').and_then(|(address, length)| Some((address.parse().ok()?, length.parse().ok()?)));
    let (address, mask) = match parsed {
        Some((address @ IpAddr::V4(_), length @ 1..=32)) => {
            (address, Ipv4Addr::from(u32::MAX << (32 - length)).to_string())
        }
        Some((address @ IpAddr::V6(_), length @ 1..=128u32)) => (address, length.to_string()),
        _ => return Err("boot_ip: it must be an address with its prefix, such as 192.0.2.11/24".to_owned()),
    };
    let parse = |field: &str, text: &str| text.parse().map_err(|_| format!("{field}: it is not an IP address"));
    let bracketed = |address: IpAddr| if address.is_ipv6() { format!("[{address}]") } else { address.to_string() };
    let gateway = variable("boot_gateway").map(|text| parse("boot_gateway", text).map(bracketed)).transpose()?;
    let own = format!("ip={}::{}:{mask}:{name}::none", bracketed(address), gateway.unwrap_or_default());
    let servers =
        variable("boot_dns").unwrap_or_default().split([' ', ',', ';']).filter(|text| !text.is_empty()).take(3);
    [Ok(own)].into_iter().chain(servers.map(|text| Ok(format!("nameserver={}", parse("boot_dns", text)?)))).collect()
}
