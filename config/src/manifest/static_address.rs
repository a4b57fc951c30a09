//! The kernel arguments that give a host a static address while it boots from the network.

use std::net::{IpAddr, Ipv4Addr};

const MOST_NAME_SERVERS: usize = 3;

/// Makes the arguments, in dracut's syntax, from the variables `boot_ip`, `boot_gateway` and `boot_dns`.
pub(super) fn static_address<'a>(
    name: &str,
    variable: impl Fn(&str) -> Option<&'a str>,
) -> Result<Vec<String>, String> {
    let Some(boot_ip) = variable("boot_ip") else { return Ok(Vec::new()) };
    let Some((address, mask)) = parse_address_and_mask(boot_ip) else {
        return Err("boot_ip: it must be an address with its prefix, such as 192.0.2.11/24".to_owned());
    };
    let gateway = match variable("boot_gateway") {
        Some(text) => bracketed(parse_address("boot_gateway", text)?),
        // dracut takes an empty field for no gateway.
        None => String::new(),
    };
    let mut arguments = vec![format!("ip={}::{gateway}:{mask}:{name}::none", bracketed(address))];
    if let Some(boot_dns) = variable("boot_dns") {
        let servers = boot_dns.split([' ', ',', ';']).filter(|server| !server.is_empty());
        for server in servers.take(MOST_NAME_SERVERS) {
            arguments.push(format!("nameserver={}", parse_address("boot_dns", server)?));
        }
    }
    Ok(arguments)
}

/// Parses `ADDRESS/LENGTH`. The mask is dotted for IPv4, and is the length itself for IPv6.
fn parse_address_and_mask(text: &str) -> Option<(IpAddr, String)> {
    let (address, length) = text.split_once('/')?;
    let address: IpAddr = address.parse().ok()?;
    let length: u32 = length.parse().ok()?;
    let mask = match (address, length) {
        (IpAddr::V4(_), 1..=32) => Ipv4Addr::from(u32::MAX << (32 - length)).to_string(),
        (IpAddr::V6(_), 1..=128) => length.to_string(),
        _ => return None,
    };
    Some((address, mask))
}

fn parse_address(variable: &str, text: &str) -> Result<IpAddr, String> {
    text.parse().map_err(|_| format!("{variable}: it is not an IP address"))
}

fn bracketed(address: IpAddr) -> String {
    if address.is_ipv6() { format!("[{address}]") } else { address.to_string() }
}
