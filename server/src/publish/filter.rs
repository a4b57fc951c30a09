//! Says which pools a server serves.

use std::collections::BTreeSet;

use mcs_config::Target;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum PoolFilter {
    #[default]
    All,
    Only(BTreeSet<String>),
}

impl PoolFilter {
    pub fn admits(&self, target: &Target) -> bool {
        match (self, target) {
            (Self::Only(pools), Target::Pool(pool)) => pools.contains(pool),
            _ => true,
        }
    }
}

impl std::str::FromStr for PoolFilter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim() == "all" {
            return Ok(Self::All);
        }
        let pools: BTreeSet<_> =
            text.split(',').map(str::trim).filter(|pool| !pool.is_empty()).map(str::to_owned).collect();
        if pools.is_empty() {
            return Err("expected pool names separated by commas, or all");
        }
        Ok(Self::Only(pools))
    }
}
