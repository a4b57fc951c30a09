//! Reads store format 3, which kept each host's arming under a key of its own.

use serde_json::Value;

use crate::Error;
use crate::notes::NOTE;
use crate::table::Table;

const ARMING: &str = "arming/";

/// Makes the armings notes, which the server then folds into its hosts' records.
pub(crate) fn migrate(table: &mut Table) -> Result<(), Error> {
    for (name, arming) in table.all::<Value>(ARMING)? {
        table.put(format!("{NOTE}{ARMING}{name}"), &arming)?;
        table.set(format!("{ARMING}{name}"), None)?;
    }
    Ok(())
}
