//! Lists the fields of specs 2.0 to 2.2. Most of them cannot tell an empty value from an absent one.

use crate::ignition::model::{TIMEOUTS, VERIFICATION};
use crate::schema::{self, Field, Key, Kind, Shape, field, integer, object, texts};

const fn text(name: &'static str) -> Field {
    schema::text(name).omit_zero()
}

const fn flag(name: &'static str) -> Field {
    schema::flag(name).omit_zero()
}

const fn list(name: &'static str, shape: Shape) -> Field {
    schema::objects(name, shape, Key::None)
}

pub const CONFIG: Shape = &[
    object("ignition", IGNITION),
    object("networkd", &[list("units", &[text("contents"), list("dropins", DROPIN), text("name")])]),
    object("passwd", &[list("groups", GROUP), list("users", USER)]),
    object("storage", STORAGE),
    object("systemd", &[list("units", UNIT)]),
];

const IGNITION: Shape = &[
    object("config", &[list("append", REFERENCE), object("replace", REFERENCE)]),
    object("security", &[object("tls", &[list("certificateAuthorities", REFERENCE)])]).since(2, 2),
    TIMEOUTS.since(2, 1),
    text("version"),
];
const REFERENCE: Shape = &[text("source"), VERIFICATION];

const GROUP: Shape = &[integer("gid"), text("name"), text("passwordHash"), flag("system")];
const USER: Shape = &[
    field("create", Kind::Opaque),
    text("gecos").since(2, 1),
    texts("groups").since(2, 1),
    text("homeDir").since(2, 1),
    text("name"),
    flag("noCreateHome").since(2, 1),
    flag("noLogInit").since(2, 1),
    flag("noUserGroup").since(2, 1),
    schema::text("passwordHash"),
    text("primaryGroup").since(2, 1),
    text("shell").since(2, 1),
    texts("sshAuthorizedKeys"),
    flag("system").since(2, 1),
    integer("uid").since(2, 1),
];

const DROPIN: Shape = &[text("contents"), text("name")];
const UNIT: Shape = &[
    text("contents"),
    list("dropins", DROPIN),
    flag("enable"),
    schema::flag("enabled").since(2, 1),
    flag("mask"),
    text("name"),
];

const STORAGE: Shape = &[
    list("directories", DIRECTORY).since(2, 1),
    list("disks", &[text("device"), list("partitions", PARTITION), flag("wipeTable")]),
    list("files", FILE),
    list("filesystems", &[object("mount", MOUNT), text("name"), schema::text("path")]),
    list("links", LINK).since(2, 1),
    list("raid", RAID),
];

const OWNER: Shape = &[integer("id"), text("name").since(2, 1)];
const OVERWRITE: Field = schema::flag("overwrite").since(2, 2);
const DIRECTORY: Shape =
    &[text("filesystem"), object("group", OWNER), integer("mode"), OVERWRITE, text("path"), object("user", OWNER)];
const FILE: Shape = &[
    flag("append").since(2, 2),
    object("contents", &[text("compression"), text("source"), VERIFICATION]),
    text("filesystem"),
    object("group", OWNER),
    integer("mode"),
    OVERWRITE,
    text("path"),
    object("user", OWNER),
];
const LINK: Shape = &[
    text("filesystem"),
    object("group", OWNER),
    flag("hard"),
    OVERWRITE,
    text("path"),
    text("target"),
    object("user", OWNER),
];

const PARTITION: Shape = &[
    text("guid").since(2, 1),
    text("label"),
    integer("number").omit_zero(),
    integer("size").omit_zero(),
    integer("start").omit_zero(),
    text("typeGuid"),
];
const RAID: Shape =
    &[texts("devices"), text("level"), text("name"), texts("options").since(2, 2), integer("spares").omit_zero()];
const MOUNT: Shape = &[
    field("create", Kind::Opaque),
    text("device"),
    text("format"),
    schema::text("label").since(2, 1),
    texts("options").since(2, 1),
    schema::text("uuid").since(2, 1),
    flag("wipeFilesystem").since(2, 1),
];
