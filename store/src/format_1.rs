//! Reads store format 1, in which one blob listed all that is served and all history. Its other keys have not changed.

use crate::listing::Listing;
use crate::table::Table;
use crate::{Digest, Error};

const LISTING_KEY: &str = "ledger";

pub(crate) fn is_used_by(table: &Table) -> Result<bool, Error> {
    Ok(table.get::<Digest>(LISTING_KEY)?.is_some())
}

/// Replaces the listing with a key for each of its entries. The table must be in memory.
pub(crate) fn migrate(table: &mut Table) -> Result<(), Error> {
    let Some(digest) = table.get::<Digest>(LISTING_KEY)? else { return Ok(()) };
    let listing: Listing = serde_json::from_str(&table.get_blob(&digest)?).map_err(Error::from_json)?;
    let (mut batch, _) = listing.into_keys()?;
    batch.remove(LISTING_KEY.to_owned());
    table.apply(batch)
}
