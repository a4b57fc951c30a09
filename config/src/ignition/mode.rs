//! Checks file modes for decimal ones that were meant as octal, and for the bits that only spec 3.6 applies.

use serde_json::Value;

use crate::rule::Rule;
use crate::schema::{At, Problems, items_mut};
use crate::spec::Spec;

const SPECIAL_BITS: i64 = 0o7000;
const USUAL_MODES: [i64; 26] = [
    0o400, 0o440, 0o444, 0o500, 0o540, 0o544, 0o550, 0o555, 0o600, 0o640, 0o644, 0o660, 0o664, 0o666, 0o700, 0o711,
    0o740, 0o744, 0o750, 0o755, 0o770, 0o775, 0o777, 0o1777, 0o2755, 0o4755,
];

pub fn has_special_bits(node: &Value) -> bool {
    node["mode"].as_i64().is_some_and(|mode| mode & SPECIAL_BITS != 0)
}

/// Specs before 3.6 ignore these bits, so they must not come alive in an upgrade.
pub fn mask_special_bits(config: &mut Value) {
    for list in ["/storage/files", "/storage/directories"] {
        for node in items_mut(config, list) {
            if let Some(mode) = node["mode"].as_i64() {
                node["mode"] = (mode & !SPECIAL_BITS).into();
            }
        }
    }
}

/// OpenShift refuses the special bits on a MachineConfig's files, but not on its directories.
pub fn validate(at: At, spec: Spec, refuse_special_bits: bool, problems: &mut Problems) {
    let Some(mode) = at.value.as_i64() else { return };
    let hint = octal_hint(mode);
    let has_inert_bits = mode & SPECIAL_BITS != 0 && spec < Spec::V3_6;
    if !(0..=0o7777).contains(&mode) {
        let hint = hint.unwrap_or_default();
        problems.refuse(Rule::Mode, at, format!("it must be from 0 to 07777{hint}"));
    } else if has_inert_bits && refuse_special_bits {
        let remedy = hint.as_deref().unwrap_or("; setuid, setgid and sticky bits need spec 3.6.0");
        problems.refuse(Rule::Mode, at, format!("it cannot exceed 0777{remedy}"));
    } else if let Some(hint) = hint {
        problems.warn(Rule::Mode, at, format!("it is unusual{hint}"));
    } else if has_inert_bits {
        problems.warn(Rule::Mode, at, "the setuid, setgid and sticky bits have no effect before spec 3.6.0");
    }
}

/// Returns a clause to add to a message, if the mode's decimal digits were probably meant as octal.
fn octal_hint(mode: i64) -> Option<String> {
    let meant = i64::from_str_radix(&mode.to_string(), 8).ok()?;
    let looks_octal = USUAL_MODES.contains(&meant) || (0o1000..=777).contains(&mode);
    if USUAL_MODES.contains(&mode) || !looks_octal {
        return None;
    }
    Some(format!("; decimal {mode} is octal 0{mode:o}, so write 0{mode} in YAML or {meant} in JSON"))
}
