//! Parses and matches the sets of source addresses that flags name.

use std::net::IpAddr;

use ipnet::IpNet;

#[derive(Clone, Debug, Default)]
pub struct Networks(Vec<IpNet>);

impl Networks {
    /// An empty variable in a unit file or a manifest means none, like `false`.
    pub fn parse_or_boolean(text: &str) -> Result<Self, String> {
        match text {
            "true" | "1" => "0.0.0.0/0,::/0".parse(),
            "false" | "0" => Ok(Self::default()),
            list => list.parse().map_err(|why| format!("{why}, nor true or false")),
        }
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address))
    }

    /// Whether the set holds even an unknown address, which may be of either family.
    pub fn has_everyone(&self) -> bool {
        let has_all_of_ipv4 = self.whole_families().any(|network| network.addr().is_ipv4());
        let has_all_of_ipv6 = self.whole_families().any(|network| network.addr().is_ipv6());
        has_all_of_ipv4 && has_all_of_ipv6
    }

    pub fn has_a_whole_family(&self) -> bool {
        self.whole_families().next().is_some()
    }

    fn whole_families(&self) -> impl Iterator<Item = &IpNet> {
        self.0.iter().filter(|network| network.prefix_len() == 0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl std::str::FromStr for Networks {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let networks = list.split_terminator(',').map(str::trim).map(parse_network);
        Ok(Self(networks.collect::<Result<_, _>>()?))
    }
}

/// A bare address stands for the network that holds only that address.
fn parse_network(text: &str) -> Result<IpNet, String> {
    if let Ok(network) = text.parse() {
        return Ok(network);
    }
    match text.parse::<IpAddr>() {
        Ok(address) => Ok(IpNet::from(address.to_canonical())),
        Err(_) => Err(format!("{text:?} is not a network such as 192.0.2.0/24")),
    }
}

impl std::fmt::Display for Networks {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let networks: Vec<_> = self.0.iter().map(IpNet::to_string).collect();
        out.write_str(&networks.join(","))
    }
}
