//! Checks a merge for hosts without OpenShift's daemon, where only Ignition can apply a MachineConfig.

use super::merged::Merged;
use crate::finding::{Finding, Severity};
use crate::manifest::{Conflict, kernel_arguments, words};
use crate::rule::Rule;

/// Reports whatever such a host could not apply. `why` says why it has no daemon.
pub fn findings(merged: &Merged, severity: Severity, why: &str) -> Vec<Finding> {
    let mut findings = Vec::new();
    for member in &merged.members {
        let settings = &member.settings;
        let daemon_only = [
            ("fips", settings.fips),
            ("kernelType", settings.has_other_kernel()),
            ("extensions", !settings.extensions.is_empty()),
            ("osImageURL", !settings.os_image.is_empty() && !member.generated),
        ];
        for (field, _) in daemon_only.into_iter().filter(|(_, is_set)| *is_set) {
            let cause = format!("spec.{field}: only OpenShift's daemon can apply it, and {why}");
            findings.push(member.object.finding(severity, &["spec", field], &cause));
        }
    }
    if let Err(Conflict { argument, cause }) = kernel_arguments(&merged.config, &merged.settings) {
        let last_to_state_it =
            merged.members.iter().rfind(|member| words(&member.settings).any(|word| word == argument));
        if let Some(member) = last_to_state_it {
            findings.push(member.object.finding(severity, &["spec", "kernelArguments"], &cause));
        }
    }
    findings.into_iter().map(|finding| finding.with_id(Rule::DaemonOnly)).collect()
}
