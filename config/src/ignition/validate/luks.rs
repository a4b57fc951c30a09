//! Validates LUKS volumes and the ways to unlock them.

use serde::de::IgnoredAny;

use super::resource::web_scheme;
use super::{needs_spec, refuse_long_label};
use crate::ignition::path;
use crate::schema::{At, Problems};
use crate::spec::Spec;

pub const PINS_BEFORE_3_6: [&str; 3] = ["tpm2", "tang", "sss"];

pub fn validate(volume: At, spec: Spec, problems: &mut Problems) {
    problems.error_if(volume.get("name").text().contains('/'), volume.get("name"), "it cannot hold a slash");
    refuse_long_label(volume.get("label"), 47, problems);
    problems.check(volume.get("device"), path::check(volume.get("device").text()));

    let clevis = volume.get("clevis");
    let custom = clevis.get("custom");
    let has_custom = if spec == Spec::V3_2 { custom.is_set() } else { custom.get("pin").is_given() };
    let has_built_in = ["tang", "tpm2", "threshold"].iter().any(|name| clevis.get(name).is_given());
    problems.error_if(has_custom && has_built_in, custom, "it cannot be combined with tang, tpm2 or threshold");
    validate_custom_pin(custom, spec, problems);
    for server in clevis.get("tang").items() {
        validate_tang(server, problems);
    }

    let cex = volume.get("cex");
    if cex.get("enabled").is_given() {
        problems.error_if(has_custom || has_built_in, cex, "it cannot be combined with clevis");
        problems.error_if(volume.get("keyFile").get("source").is_given(), cex, "it cannot be combined with keyFile");
    }
}

fn validate_custom_pin(custom: At, spec: Spec, problems: &mut Problems) {
    let pin = custom.get("pin");
    let config = custom.get("config");
    let is_used = pin.is_given() || config.is_given() || (spec > Spec::V3_2 && custom.get("needsNetwork").is_given());
    if !is_used {
        return;
    }
    problems.error_if(!config.is_given(), config, "it is missing");
    problems.error_if(!pin.is_given(), pin, "it is missing");
    if pin.is_given() && !PINS_BEFORE_3_6.contains(&pin.text()) {
        problems.check(pin, needs_spec("a pin other than tpm2, tang or sss", Spec::V3_6, spec));
    }
}

fn validate_tang(server: At, problems: &mut Problems) {
    problems.check(server.get("url"), web_scheme(server.get("url").text()));
    problems.error_if(!server.get("thumbprint").is_given(), server.get("thumbprint"), "it is missing");
    let advertisement = server.get("advertisement");
    let malformed = advertisement.is_given() && serde_json::from_str::<IgnoredAny>(advertisement.text()).is_err();
    problems.error_if(malformed, advertisement, "it must be JSON");
}
