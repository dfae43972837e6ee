//! The SSH server through which a remote site is reached, and the login for it.

use std::{fmt, net::IpAddr};

use k8s_openapi::api::core::v1::Secret;
use kube::api::DynamicObject;
use ring::hmac;
use serde::{Deserialize, Serialize};
use ssh_key::{
    PublicKey,
    known_hosts::{Entry, HostPatterns, Marker},
};

use super::{Endpoint, is_dns_name, is_mistyped_address, is_usable, spec::USER};
use crate::crd::BastionSpec;

const PRIVATE_KEYS: [&str; 2] = ["id_rsa", "ssh-privatekey"];
const KNOWN_HOSTS: &str = "known_hosts";

/// It is checked whenever it is read, so an edited record can hold nothing that a spec could not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "BastionSpec")]
pub struct Bastion {
    /// Clusters with the same one are of one site.
    #[serde(flatten)]
    pub at: Endpoint,
    pub user: String,
    #[serde(rename = "secretName")]
    pub secret: String,
}

impl TryFrom<BastionSpec> for Bastion {
    type Error = String;

    fn try_from(BastionSpec { host, port, user, secret_name }: BastionSpec) -> Result<Self, String> {
        let fault = |field: &str, complaint: &str| format!("spec.ssh.bastion.{field}: {complaint}");
        let host = host.parse::<IpAddr>().map_or_else(|_| host.to_ascii_lowercase(), |it| it.to_string());
        let is_valid = match host.parse::<IpAddr>() {
            Ok(address) => is_usable(address) || address.is_loopback(),
            Err(_) => is_dns_name(&host) && !is_mistyped_address(&host),
        };
        if !is_valid {
            return Err(fault(
                "host",
                &format!("{host:?} is no machine's DNS name or address; write one, without a user or port"),
            ));
        }
        let port = u16::try_from(port.unwrap_or(22)).ok().filter(|&port| port != 0);
        let port = port.ok_or_else(|| fault("port", "write a number from 1 to 65535"))?;
        let user = user.unwrap_or_else(|| "root".into());
        if !USER.is_match(&user) {
            return Err(fault(
                "user",
                &format!("{user:?} is not a user name; use letters, digits, '-', '_', '.' and '@'"),
            ));
        }
        if !is_dns_name(&secret_name) {
            return Err(fault("secretName", "not a Secret's name; use lower-case letters, digits, '-' and '.'"));
        }
        Ok(Self { at: Endpoint { host, port }, user, secret: secret_name })
    }
}

impl Bastion {
    /// The spec's, even if the rest of the spec is invalid. While that field cannot be read, the recorded one holds.
    pub fn in_force(provisioning: &DynamicObject, recorded: Option<&Self>) -> Option<Self> {
        Option::deserialize(&provisioning.data["spec"]["ssh"]["bastion"]).unwrap_or_else(|_| recorded.cloned())
    }

    /// Its keys in a `known_hosts` file. A line that is only a public key counts too.
    fn keys_in(&self, known_hosts: &str) -> Vec<PublicKey> {
        let names = [self.at.host.clone(), format!("[{}]:{}", self.at.host, self.at.port)];
        let is_named = |entry: &Entry| match entry.host_patterns() {
            HostPatterns::Patterns(patterns) => patterns.iter().any(|it| names.contains(&it.to_ascii_lowercase())),
            HostPatterns::HashedName { salt, hash } => {
                let salt = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt);
                names.iter().any(|name| hmac::verify(&salt, name.as_bytes(), hash).is_ok())
            }
        };
        let (mut keys, mut revoked) = (Vec::new(), Vec::new());
        for line in known_hosts.trim_start_matches('\u{feff}').lines().map(str::trim) {
            match line.parse::<Entry>() {
                _ if line.starts_with('#') => {}
                Ok(entry) if entry.marker() == Some(&Marker::Revoked) => revoked.push(entry.into()),
                Ok(entry) => keys.extend((entry.marker().is_none() && is_named(&entry)).then(|| entry.into())),
                Err(_) => keys.extend(PublicKey::from_openssh(line)),
            }
        }
        // This drops the comments, which are a user's text.
        let bare = |key: &PublicKey| PublicKey::from(key.key_data().clone());
        keys.iter().map(bare).filter(|key| !revoked.iter().map(bare).any(|gone| gone == *key)).collect()
    }
}

/// What a bastion's Secret holds.
#[derive(Clone, PartialEq)]
pub struct BastionKeys {
    pub private: String,
    /// The bastion must show one of these.
    pub pinned: Vec<PublicKey>,
}

impl BastionKeys {
    pub fn read(bastion: &Bastion, secret: Option<&Secret>) -> Result<Self, String> {
        let Bastion { at: Endpoint { host, port }, secret: name, .. } = bastion;
        let secret = secret.ok_or_else(|| {
            format!("the bastion's Secret {name} does not exist; create it with the keys id_rsa and {KNOWN_HOSTS}")
        })?;
        let text = |key: &&str| {
            let bytes = secret.data.as_ref()?.get(*key).filter(|bytes| !bytes.0.is_empty())?;
            Some(String::from_utf8_lossy(&bytes.0).into_owned())
        };
        let private = PRIVATE_KEYS.iter().find_map(text).map(|key| unpasted_key(&key)).ok_or_else(|| {
            format!("the bastion's Secret {name} has no private key under {}; add one", PRIVATE_KEYS.join(" or "))
        })?;
        match bastion.keys_in(&text(&KNOWN_HOSTS).unwrap_or_default()) {
            pinned if pinned.is_empty() => Err(format!(
                "the bastion's Secret {name} has no host key of {host} under {KNOWN_HOSTS}; check what `ssh-keyscan -p \
                 {port} {host}` prints, and put it there"
            )),
            pinned => Ok(Self { private, pinned }),
        }
    }
}

/// A private key without what pasting and editors add, as a Job reads it.
pub fn unpasted_key(text: &str) -> String {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty());
    lines.flat_map(|line| [line, "\n"]).collect()
}

impl fmt::Debug for BastionKeys {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("BastionKeys").finish_non_exhaustive()
    }
}

/// The way to a cluster that has a bastion. Without usable keys there is none, since its addresses may mean other
/// machines here.
#[derive(Clone, Debug, PartialEq)]
pub struct Jump {
    pub bastion: Bastion,
    pub keys: Result<BastionKeys, String>,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIB9dG4kjRhQTtWTVzd2t27+t0DEHBPW7iOD23TUiYLio";

    fn read(fields: Value) -> Result<Bastion, String> {
        let mut written = json!({"host": "GW.example", "port": 2222, "secretName": "jump"});
        written.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        serde_json::from_value(written).map_err(|error| error.to_string())
    }

    #[test]
    fn nothing_that_ssh_would_take_for_an_option_or_a_command_is_accepted() {
        for (field, value) in [
            ("host", json!("-oProxyCommand=x")),
            ("host", json!("gw\n ProxyCommand x")),
            ("host", json!("jump@gw:22")),
            ("host", json!("192.0.2.300")),
            ("host", json!("0.0.0.0")),
            ("host", json!("224.0.0.1")),
            ("user", json!("a\" b")),
            ("port", json!(65536)),
            ("secretName", json!("../x")),
        ] {
            let error = read(json!({field: value})).unwrap_err();
            assert!(error.starts_with(&format!("spec.ssh.bastion.{field}: ")), "{error}");
        }
        let bastion = read(json!({"host": "FD00:0::1"})).unwrap();
        assert_eq!((bastion.at.to_string(), read(json!(bastion))), ("[fd00::1]:2222".into(), Ok(bastion)));
    }

    #[test]
    fn a_pasted_key_reads_like_a_clean_one() {
        let data = [("id_rsa", "\u{feff}\n  -----BEGIN----- \r\n  AAAA\r\n\r\n  -----END-----"), (KNOWN_HOSTS, KEY)];
        let data = data.map(|(name, text)| (name.into(), k8s_openapi::ByteString(text.into())));
        let secret = Secret { data: Some(data.into()), ..Secret::default() };
        let keys = BastionKeys::read(&read(json!({})).unwrap(), Some(&secret)).unwrap();
        assert_eq!(keys.private, "-----BEGIN-----\nAAAA\n-----END-----\n");
    }

    #[test]
    fn only_the_lines_for_this_bastion_are_pinned() {
        let bastion = read(json!({})).unwrap();
        for (text, is_pinned) in [
            (format!("# gw.example:2222 SSH-2.0\r\n[gw.example]:2222 {KEY}\r\n"), true),
            (format!("other,gw.example {KEY} a comment"), true),
            (format!("|1|QnsSfWgs7x4PAYPFKBGlszXwlnU=|wR5fZO7KDjbfqnlTPyBdGtkdiH0= {KEY}"), true),
            (format!("{KEY} root@gw"), true),
            (format!("other.example {KEY}"), false),
            (format!("[gw.example]:22222 {KEY}"), false),
            (format!("#old,gw.example {KEY}"), false),
            (format!("@cert-authority gw.example {KEY}"), false),
            (format!("gw.example {KEY}\n@revoked * {KEY}"), false),
            ("gw.example ssh-ed25519 AAAA".into(), false),
        ] {
            let pinned = Vec::from_iter(bastion.keys_in(&text).iter().map(ToString::to_string));
            assert_eq!(pinned, Vec::from_iter(is_pinned.then_some(KEY)), "{text}");
        }
    }
}
