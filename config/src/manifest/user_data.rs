//! What a pool's annotations say about the Secret in which Cluster API finds its pointer.

use crate::names::{
    USER_DATA_CLUSTER_ANNOTATION, USER_DATA_NAMESPACE_ANNOTATION, USER_DATA_TTL_ANNOTATION, is_label_value,
    is_valid_name,
};
use crate::rule::Rule;
use crate::schema::{At, Problems};

#[derive(Debug)]
pub struct UserDataSettings {
    pub secret: String,
    /// How long the pointer's token lasts, as it was written.
    pub ttl: String,
    /// `None` for the servers' own.
    pub namespace: Option<String>,
    pub cluster: Option<String>,
}

impl UserDataSettings {
    /// `None` for a pool that wants no such Secret, or has a mistake here. That is a warning, as it can be served all the same.
    pub(super) fn read(pool: &str, annotations: At, problems: &mut Problems) -> Option<Self> {
        let ttl = annotations.get(USER_DATA_TTL_ANNOTATION);
        let namespace = annotations.get(USER_DATA_NAMESPACE_ANNOTATION);
        let cluster = annotations.get(USER_DATA_CLUSTER_ANNOTATION);
        let value_at = |at: At| at.is_set().then(|| at.text().trim().to_owned());

        let (place, cause) = if !ttl.is_set() {
            let place = [namespace, cluster].into_iter().find(At::is_set)?;
            (place, format!("the pool also needs the annotation {USER_DATA_TTL_ANNOTATION}"))
        } else if value_at(namespace).is_some_and(|name| !is_namespace_name(&name)) {
            (namespace, "a namespace has up to 63 lower-case letters, digits and hyphens".to_owned())
        } else if value_at(cluster).is_some_and(|name| !is_label_value(&name)) {
            (cluster, "it must be the name of a Cluster, of up to 63 characters".to_owned())
        } else {
            let secret = format!("{pool}-user-data");
            return Some(Self {
                secret,
                ttl: value_at(ttl)?,
                namespace: value_at(namespace),
                cluster: value_at(cluster),
            });
        };
        problems.warn(Rule::InvalidName, place, format!("no user-data Secret is kept, as {cause}"));
        None
    }
}

fn is_namespace_name(text: &str) -> bool {
    is_valid_name(text) && is_label_value(text) && !text.contains('.')
}
