//! Defines the top level of a Butane config. Beneath Ignition's sections, the fields are those of Ignition's model.

use crate::butane_spec::Variant;
use crate::ignition::model::{CEX, SECTIONS, TANG};
use crate::schema::{Key, Kind, Shape, field, flag, integer, object, objects, set, text, texts};

pub const ROOT: Shape = &{
    let [ignition, kernel_arguments, passwd, storage, systemd] = SECTIONS;
    [
        object("bootDevice", BOOT_DEVICE).in_butane_if(|spec| spec.is_coreos_since(3)),
        object("grub", GRUB).in_butane_if(|spec| spec.is_coreos_since(5)),
        ignition,
        kernel_arguments,
        object("metadata", METADATA).in_butane_if(|spec| spec.variant == Variant::OpenShift),
        object("openshift", OPENSHIFT).in_butane_if(|spec| spec.variant == Variant::OpenShift),
        passwd,
        storage,
        systemd,
        text("variant"),
        text("version"),
    ]
};

const BOOT_DEVICE: Shape = &[text("layout"), object("luks", BOOT_LUKS), object("mirror", &[texts("devices")])];
const BOOT_LUKS: Shape =
    &[CEX, text("device").since(3, 5), flag("discard").since(3, 4), TANG, integer("threshold"), flag("tpm2")];
const GRUB: Shape = &[objects("users", &[text("name"), text("passwordHash")], Key::None)];
const METADATA: Shape = &[field("labels", Kind::Labels), text("name")];
const OPENSHIFT: Shape = &[set("extensions"), flag("fips"), set("kernelArguments"), text("kernelType")];
