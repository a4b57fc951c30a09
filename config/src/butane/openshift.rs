//! Makes the `openshift` variant's MachineConfig, and refuses the fields that OpenShift's daemon cannot apply.

use serde_json::{Value, json};

use super::Expansion;
use crate::butane_spec::ButaneSpec;
use crate::ignition::url::scheme_of;
use crate::names::{API_VERSION, MACHINE_CONFIG, ROLE_LABEL};
use crate::schema::{At, Problems, items, items_mut, text_of};

const CEX_KEY_ARGUMENT: &str = "rd.luks.key=/etc/luks/cex.key";

impl Expansion<'_> {
    /// The rules judge the expanded config, so that sugar cannot bring in what the user could not write.
    pub(super) fn apply_openshift_rules(&mut self, written: At) {
        let metadata = written.get("metadata");
        let settings = written.get("openshift");
        let problems = &mut self.problems;
        problems.error_if(!metadata.get("name").is_given(), metadata.get("name"), "it is missing");
        let labels = metadata.get("labels");
        problems.error_if(!labels.get(ROLE_LABEL).is_given(), labels, &format!("the label {ROLE_LABEL} is missing"));
        let kernel = settings.get("kernelType");
        let is_known_kernel = matches!(kernel.text(), "" | "default" | "realtime");
        problems.error_if(!is_known_kernel, kernel, "it must be default or realtime");

        let has_cex = |volume: At| volume.get("cex").get("enabled").is_given();
        let arguments = settings.get("kernelArguments");
        let volumes = written.get("storage").get("luks").items();
        let mut root_volumes = volumes.filter(|volume| volume.get("name").text() == "root");
        let needs_key = has_cex(written.get("bootDevice").get("luks")) || root_volumes.any(has_cex);
        let lacks_key = needs_key && !arguments.items().any(|argument| argument.text() == CEX_KEY_ARGUMENT);
        problems.error_if(lacks_key, arguments, &format!("cex on the root volume needs {CEX_KEY_ARGUMENT}"));

        if settings.get("fips").is_given() && self.spec.is_openshift_in(8..=19) {
            for volume in items_mut(&mut self.config, "/storage/luks") {
                choose_fips_cipher(volume);
            }
        }
        refuse_unsupported(At::root(&self.config), self.spec, problems);
    }
}

/// Until 4.20, FIPS mode did not allow the default cipher.
fn choose_fips_cipher(volume: &mut Value) {
    let options = items(&volume["options"]);
    let sets_cipher = |option: &str| matches!(option, "-c" | "--cipher") || option.starts_with("--cipher=");
    if !options.iter().map(text_of).any(sets_cipher) {
        volume["options"] =
            options.iter().cloned().chain(["--cipher", "aes-cbc-essiv:sha256"].map(Value::from)).collect();
    }
}

fn refuse_unsupported(config: At, spec: ButaneSpec, problems: &mut Problems) {
    let mut refuse = |is_used: bool, at: At, what: &str| {
        if is_used {
            problems.error(at, format!("{spec} does not support {what}"));
        }
    };
    let storage = config.get("storage");
    let passwd = config.get("passwd");
    let arguments = config.get("kernelArguments");
    let has_arguments = arguments.get("shouldExist").is_given() || arguments.get("shouldNotExist").is_given();
    refuse(has_arguments, arguments, "this section; use openshift.kernel_arguments");
    for (section, list) in [(passwd, "groups"), (storage, "directories"), (storage, "links")] {
        for entry in section.get(list).items() {
            refuse(true, entry, list);
        }
    }
    for user in passwd.get("users").items() {
        refuse(user.get("name").text() != "core", user.get("name"), "users other than core");
        for field in user.value.as_object().into_iter().flat_map(|fields| fields.keys()) {
            let is_supported = match field.as_str() {
                "name" | "sshAuthorizedKeys" | "sshAuthorizedKeysLocal" => true,
                "passwordHash" => !spec.is_openshift_in(8..=12),
                _ => user.get(field).value.as_array().is_some_and(Vec::is_empty),
            };
            refuse(!is_supported, user.get(field), "this field of a user");
        }
    }
    for format in storage.get("filesystems").items().map(|filesystem| filesystem.get("format")) {
        refuse(matches!(format.text(), "btrfs" | "none"), format, "this format");
    }
    for file in storage.get("files").items() {
        let contents = file.get("contents");
        let source = contents.get("source");
        let compression = contents.get("compression");
        let headers = contents.get("httpHeaders");
        refuse(file.get("append").is_given(), file.get("append"), "appending to a file");
        refuse(source.is_set() && scheme_of(source.text()) != "data", source, "a source other than a data URL");
        refuse(headers.is_given(), headers, "HTTP headers");
        refuse(compression.is_given() && spec.is_openshift_in(8..=9), compression, "compression");
        let has_special_bits = file.get("mode").value.as_i64().is_some_and(|mode| mode & !0o777 != 0);
        let what = "a mode above 0777; a mode without its leading 0 is decimal";
        refuse(has_special_bits && !spec.is_openshift_in(8..=9), file.get("mode"), what);
    }
}

/// Wraps an Ignition config in a MachineConfig. `config` is null if errors left none.
pub fn machine_config(written: &Value, config: Value) -> Value {
    let mut spec = Value::Object(written["openshift"].as_object().cloned().unwrap_or_default());
    spec["config"] = config;
    json!({"apiVersion": API_VERSION, "kind": MACHINE_CONFIG, "metadata": written["metadata"], "spec": spec})
}
