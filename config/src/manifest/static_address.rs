//! The kernel arguments that give a host a static address while it boots from the network.

use std::net::{IpAddr, Ipv4Addr};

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
