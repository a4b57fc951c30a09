//! Thousands of hosts' pointers, signed here, as running `pointer` for each would take minutes.

use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::Value;

use crate::support::client::Pointer;

/// `first` is that of `node-0`. `uid` gives a Host's in a cluster.
pub fn pointers_like(first: &Pointer, key: &str, count: usize, uid: impl Fn(&str) -> Option<String>) -> Vec<Pointer> {
    let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(first.token.as_ref().unwrap()).unwrap();
    let key = EncodingKey::from_secret(key.trim().as_bytes()).unwrap();
    let pointer = |index: usize| {
        let (name, mut claims) = (format!("node-{index}"), claims.clone());
        (claims["jti"], claims["host"], claims["uid"]) =
            (format!("{index:016x}").into(), name.as_str().into(), uid(&name).into());
        let token = jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &key).unwrap();
        Pointer {
            text: format!("/hosts/{name}"),
            path: first.path.replace("node-0", &name),
            ..first.with_token(Some(&token))
        }
    };
    (0..count).map(pointer).collect()
}
