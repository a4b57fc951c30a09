//! The `openshift` variant: its MachineConfig, and the fields that OpenShift's daemon cannot apply.

use serde_json::{Value, json};

use super::Expansion;
use crate::butane_spec::ButaneSpec;
use crate::ignition::url::scheme_of;
use crate::names::{API_VERSION, MACHINE_CONFIG, ROLE_LABEL};
use crate::schema::{At, Problems, items, items_mut, text_of};

const CEX_KEY_ARGUMENT: &str = "rd.luks.key=/etc/luks/cex.key";

impl Expansion<'_> {
    /// Judged on the expanded config, so sugar cannot bring in what the user could not write.
    pub(super) fn apply_openshift_rules(&mut self, written: At) {
        let (metadata, settings, problems) = (written.get("metadata"), written.get("openshift"), &mut self.problems);
        problems.error_if(!metadata.get("name").is_given(), metadata.get("name"), "it is missing");
        let labels = metadata.get("labels");
        problems.error_if(!labels.get(ROLE_LABEL).is_given(), labels, &format!("the label {ROLE_LABEL} is missing"));
        let (kernel, arguments) = (settings.get("kernelType"), settings.get("kernelArguments"));
        problems.error_if(
            !matches!(kernel.text(), "" | "default" | "realtime"),
            kernel,
            "it must be default or realtime",
        );

        let has_cex = |volume: At| volume.get("cex").get("enabled").is_given();
        let mut root_volumes = written.get("storage").get("luks").items().filter(|it| it.get("name").text() == "root");
        let needs_key = has_cex(written.get("bootDevice").get("luks")) || root_volumes.any(has_cex);
        let lacks_key = needs_key && !arguments.items().any(|argument| argument.text() == CEX_KEY_ARGUMENT);
        problems.error_if(lacks_key, arguments, &format!("cex on the root volume needs {CEX_KEY_ARGUMENT}"));

        if settings.get("fips").is_given() && self.spec.is_openshift_in(8..=19) {
            items_mut(&mut self.config, "/storage/luks").iter_mut().for_each(choose_fips_cipher);
        }
        refuse_unsupported(At::root(&self.config), self.spec, problems);
    }
}

/// Until 4.20, FIPS mode did not allow the default cipher.
fn choose_fips_cipher(volume: &mut Value) {
    let options = items(&volume["options"]);
    if !options.iter().map(text_of).any(|option| matches!(option, "-c" | "--cipher") || option.starts_with("--cipher="))
    {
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
    let (storage, passwd, arguments) = (config.get("storage"), config.get("passwd"), config.get("kernelArguments"));
    let has_arguments = arguments.get("shouldExist").is_given() || arguments.get("shouldNotExist").is_given();
    refuse(has_arguments, arguments, "this section; use openshift.kernel_arguments");
    for (section, list) in [(passwd, "groups"), (storage, "directories"), (storage, "links")] {
        section.get(list).items().for_each(|entry| refuse(true, entry, list));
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
        let [source, compression, headers] =
            ["source", "compression", "httpHeaders"].map(|it| file.get("contents").get(it));
        refuse(file.get("append").is_given(), file.get("append"), "appending to a file");
        refuse(source.is_set() && scheme_of(source.text()) != "data", source, "a source other than a data URL");
        refuse(headers.is_given(), headers, "HTTP headers");
        refuse(compression.is_given() && spec.is_openshift_in(8..=9), compression, "compression");
        let has_special_bits = file.get("mode").value.as_i64().is_some_and(|mode| mode & !0o777 != 0);
        let what = "a mode above 0777; a mode without its leading 0 is decimal";
        refuse(has_special_bits && !spec.is_openshift_in(8..=9), file.get("mode"), what);
    }
}

/// `config` is null where errors left none.
pub fn machine_config(written: &Value, config: Value) -> Value {
    let mut spec = Value::Object(written["openshift"].as_object().cloned().unwrap_or_default());
    spec["config"] = config;
    json!({"apiVersion": API_VERSION, "kind": MACHINE_CONFIG, "metadata": written["metadata"], "spec": spec})
}
