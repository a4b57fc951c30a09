//! Defines the one model of specs 3.0 to 3.6, with the sugar that Butane adds to them. A field with no version can also
//! be translated to spec 2.2.

use crate::schema::{Field, Key, Shape, flag, integer, object, objects, set, text, texts};

pub const BY_NAME: Key = Key::Field("name");
pub const BY_PATH: Key = Key::Field("path");
pub const BY_DEVICE: Key = Key::Field("device");

pub const CONFIG: Shape = &SECTIONS;
pub const SECTIONS: [Field; 5] = [
    object("ignition", IGNITION),
    object("kernelArguments", KERNEL_ARGUMENTS).since(3, 3),
    object("passwd", &[objects("groups", GROUP, BY_NAME), objects("users", USER, BY_NAME)]),
    object("storage", STORAGE),
    object("systemd", &[objects("units", UNIT, BY_NAME)]),
];

const IGNITION: Shape = &[
    object("config", &[objects("merge", REFERENCE, Key::Source), object("replace", REFERENCE)]),
    object("proxy", &[text("httpProxy"), text("httpsProxy"), set("noProxy")]).since(3, 1),
    object("security", &[object("tls", &[objects("certificateAuthorities", REFERENCE, Key::Source)])]),
    TIMEOUTS,
    text("version").in_butane_if(|_| false),
];

pub const TIMEOUTS: Field = object("timeouts", &[integer("httpResponseHeaders"), integer("httpTotal")]);
pub const VERIFICATION: Field = object("verification", &[text("hash")]);
const HEADERS: Field = objects("httpHeaders", &[text("name"), text("value")], BY_NAME).since(3, 1);
const LOCAL: Field = text("local").sugar().since(3, 1);
const REFERENCE: Shape = &[
    text("compression").since(3, 1),
    HEADERS,
    text("inline").sugar().since(3, 1),
    LOCAL,
    text("source"),
    VERIFICATION,
];
const CONTENTS: Shape = &[text("compression"), HEADERS, text("inline").sugar(), LOCAL, text("source"), VERIFICATION];

const KERNEL_ARGUMENTS: Shape = &[set("shouldExist").within("arguments"), set("shouldNotExist").within("arguments")];

const SHOULD_EXIST: Field = flag("shouldExist").since(3, 2).defaults_to(true);
const GROUP: Shape = &[integer("gid"), text("name"), text("passwordHash"), SHOULD_EXIST, flag("system")];
const USER: Shape = &[
    text("gecos"),
    set("groups"),
    text("homeDir"),
    text("name"),
    flag("noCreateHome"),
    flag("noLogInit"),
    flag("noUserGroup"),
    text("passwordHash"),
    text("primaryGroup"),
    text("shell"),
    SHOULD_EXIST,
    set("sshAuthorizedKeys"),
    texts("sshAuthorizedKeysLocal").sugar().since(3, 4),
    flag("system"),
    integer("uid"),
];

const CONTENTS_LOCAL: Field = text("contentsLocal").sugar().since(3, 4);
const UNIT: Shape = &[
    text("contents"),
    CONTENTS_LOCAL,
    objects("dropins", &[text("contents"), CONTENTS_LOCAL, text("name")], BY_NAME),
    flag("enabled"),
    flag("mask"),
    text("name"),
];

const STORAGE: Shape = &[
    objects("directories", DIRECTORY, BY_PATH).within("paths"),
    objects("disks", DISK, BY_DEVICE),
    objects("files", FILE, BY_PATH).within("paths"),
    objects("filesystems", FILESYSTEM, BY_DEVICE),
    objects("links", LINK, BY_PATH).within("paths"),
    objects("luks", LUKS, BY_NAME).since(3, 2),
    objects("raid", RAID, BY_NAME),
    objects("trees", TREE, Key::None).sugar().since(3, 1),
];

const OWNER: Shape = &[integer("id"), text("name")];
const DIRECTORY: Shape =
    &[object("group", OWNER), integer("mode"), flag("overwrite"), text("path"), object("user", OWNER)];
const FILE: Shape = &[
    objects("append", CONTENTS, Key::None),
    object("contents", CONTENTS),
    object("group", OWNER),
    integer("mode"),
    flag("overwrite"),
    text("path"),
    object("user", OWNER),
];
const LINK: Shape =
    &[object("group", OWNER), flag("hard"), flag("overwrite"), text("path"), text("target"), object("user", OWNER)];
const TREE: Shape = &[
    integer("dirMode").since(3, 6),
    integer("fileMode").since(3, 6),
    object("group", OWNER).since(3, 6),
    text("local"),
    text("path"),
    object("user", OWNER).since(3, 6),
];

const DISK: Shape = &[text("device"), objects("partitions", PARTITION, Key::NumberOrLabel), flag("wipeTable")];
const PARTITION: Shape = &[
    text("guid"),
    text("label"),
    integer("number").omit_zero(),
    flag("resize").since(3, 2).defaults_to(false),
    flag("shouldExist").since(3, 0).defaults_to(true),
    integer("sizeMiB").since(3, 0),
    integer("startMiB").since(3, 0),
    text("typeGuid"),
    flag("wipePartitionEntry").since(3, 0).defaults_to(false),
];
const RAID: Shape = &[set("devices"), text("level"), text("name"), texts("options"), integer("spares")];
const FILESYSTEM: Shape = &[
    text("device"),
    text("format"),
    text("label"),
    texts("mountOptions").since(3, 1),
    texts("options"),
    text("path"),
    text("uuid"),
    flag("wipeFilesystem"),
    flag("withMountUnit").sugar().since(3, 1),
];

pub const CEX: Field = object("cex", &[flag("enabled").defaults_to(false)]).since(3, 5);
pub const TANG: Field =
    objects("tang", &[text("advertisement").since(3, 4), text("thumbprint"), text("url")], Key::Field("url"));
const LUKS: Shape = &[
    CEX,
    object("clevis", CLEVIS),
    text("device"),
    flag("discard").since(3, 4).defaults_to(false),
    object("keyFile", CONTENTS),
    text("label"),
    text("name"),
    set("openOptions").since(3, 4),
    texts("options"),
    text("uuid"),
    flag("wipeVolume"),
];
const CLEVIS: Shape =
    &[object("custom", &[text("config"), flag("needsNetwork"), text("pin")]), TANG, integer("threshold"), flag("tpm2")];
