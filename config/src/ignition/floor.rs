//! Finds what in a config older specs cannot express, so that a downgrade is refused rather than lossy.

use serde_json::Value;

use super::validate::{PINS_BEFORE_3_6, first_spec_of_scheme, resources};
use super::{has_special_bits, legacy, model, nodes, url};
use crate::schema::{At, Kind, Place, Shape, member};
use crate::spec::Spec;

/// A field or a value, and the oldest spec that has it.
#[derive(Clone, Debug)]
pub struct Need {
    pub place: Place,
    pub spec: Spec,
}

/// `native` is the spec that the config is written in, which decides what its special mode bits mean.
pub fn needs(config: &Value, native: Spec) -> Vec<Need> {
    let mut needs = Needs(Vec::new());
    needs.add_fields(model::CONFIG, At::root(config), Spec::V2_2);
    needs.add_values(config, native);
    needs.0
}

struct Needs(Vec<Need>);

impl Needs {
    fn add(&mut self, at: At, spec: Spec) {
        if spec > Spec::V2_2 {
            self.0.push(Need { place: at.place(), spec });
        }
    }

    fn add_if(&mut self, applies: bool, at: At, spec: Spec) {
        if applies {
            self.add(at, spec);
        }
    }

    /// `inherited` is the first spec of the mappings around these fields, since a mapping alone says nothing.
    fn add_fields(&mut self, shape: Shape, mapping: At, inherited: Spec) {
        for field in shape.iter().filter(|field| member(mapping.value, field.name).is_some()) {
            let at = mapping.get(field.name);
            let spec = Spec::of(field.since).unwrap_or(inherited);
            match field.kind {
                Kind::Object(inner) => self.add_fields(inner, at, spec),
                Kind::Objects(inner, _) => {
                    for item in at.items() {
                        let reported = if field.name == "httpHeaders" { at } else { item };
                        self.add(reported, spec);
                        self.add_fields(inner, item, Spec::V2_2);
                    }
                }
                Kind::Flag => self.add_if(at.value.as_bool() != field.default, at, spec),
                Kind::Integer => self.add(at, spec),
                _ => self.add_if(at.is_given(), at, spec),
            }
        }
    }

    /// Adds the values that are newer than the fields which hold them.
    fn add_values(&mut self, config: &Value, native: Spec) {
        for resource in resources(config) {
            let source = resource.get("source");
            if let Some(spec) = first_spec_of_scheme(&url::scheme_of(source.text())) {
                self.add(source, spec);
            }
            let hash = resource.get("verification").get("hash");
            self.add_if(hash.text().starts_with("sha256-"), hash, Spec::V3_1);
        }
        // OpenShift's server passes these bits down to 3.4, where they are ignored, and refuses them below.
        let special_bits = if native == Spec::V3_6 { Spec::V3_6 } else { Spec::V3_4 };
        let mounts = legacy::Mounts::of(config);
        for (list, node) in nodes(config) {
            self.add_if(has_special_bits(node.value), node.get("mode"), special_bits);
            let keeps_contents = !node.get("contents").get("source").is_set() && !node.get("append").is_given();
            self.add_if(list == "files" && keeps_contents, node, Spec::V3_0);
            self.add_if(mounts.split(node.get("path").text()).is_none(), node.get("path"), Spec::V3_0);
        }
        let storage = At::root(config).get("storage");
        for format in storage.get("filesystems").items().map(|filesystem| filesystem.get("format")) {
            self.add_if(format.text() == "none", format, Spec::V3_3);
            self.add_if(!format.is_given(), format, Spec::V3_0);
        }
        for pin in storage.get("luks").items().map(|volume| volume.get("clevis").get("custom").get("pin")) {
            self.add_if(pin.is_given() && !PINS_BEFORE_3_6.contains(&pin.text()), pin, Spec::V3_6);
        }
    }
}
