//! Finds the public half of the key in a cluster's SSH Secret.

use base64::{Engine, engine::general_purpose::STANDARD};

use super::{SecretData, text_of};

const PUBLIC: &str = "id_rsa.pub";
const PRIVATE: [&str; 2] = ["id_rsa", "ssh-privatekey"];

/// A line for `authorized_keys`, without options or comment.
pub(super) fn of(secret: &SecretData) -> Result<String, String> {
    let advice = format!("put the output of `ssh-keygen -y -f PRIVATE_KEY` under {PUBLIC}");
    if secret.contains_key(PUBLIC) {
        let text = text_of(secret, &[PUBLIC])?;
        return from_public(&text).ok_or_else(|| format!("has no OpenSSH public key under {PUBLIC}; {advice}"));
    }
    let private = text_of(secret, &PRIVATE).map_err(|_| "has no SSH key to give to new machines; add one as id_rsa")?;
    from_private(&private).ok_or_else(|| format!("has a private key that is not in OpenSSH's format; {advice}"))
}

fn from_public(text: &str) -> Option<String> {
    let mut words = text.trim_start_matches('\u{feff}').split_whitespace();
    let (algorithm, blob) = (words.next()?, words.next()?);
    line(&STANDARD.decode(blob).ok()?).filter(|line| line.split(' ').next() == Some(algorithm))
}

/// OpenSSH keeps the public key in the clear, after the cipher, its key derivation, its options and a count of keys.
fn from_private(text: &str) -> Option<String> {
    let body = text.split_once("BEGIN OPENSSH PRIVATE KEY-----")?.1.split_once("-----END")?.0;
    let bytes = STANDARD.decode(body.split_whitespace().collect::<String>()).ok()?;
    let mut rest = bytes.strip_prefix(b"openssh-key-v1\0")?;
    for _ in 0..3 {
        rest = field(rest)?.1;
    }
    line(field(rest.get(4..)?)?.0)
}

fn line(blob: &[u8]) -> Option<String> {
    let algorithm = str::from_utf8(field(blob)?.0).ok()?;
    algorithm.bytes().all(|byte| byte.is_ascii_graphic()).then(|| format!("{algorithm} {}", STANDARD.encode(blob)))
}

/// A field that starts with its length, and what follows it.
fn field(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*length) as usize)
}

#[cfg(test)]
mod tests {
    use std::{fs, process::Command};

    use super::{super::tests::data, *};

    /// The private key and the public one.
    fn generate(options: &[&str]) -> (Vec<u8>, String) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("id");
        let mut keygen = Command::new("ssh-keygen");
        keygen.args(["-q", "-N", "", "-C", "a comment", "-f"]).arg(&path).args(options);
        assert!(keygen.status().expect("ssh-keygen is on PATH").success());
        (fs::read(&path).unwrap(), fs::read_to_string(path.with_extension("pub")).unwrap())
    }

    #[test]
    fn the_key_is_the_one_that_ssh_keygen_wrote() {
        for options in [&["-t", "ed25519"][..], &["-t", "ecdsa"], &["-t", "rsa", "-b", "1024"]] {
            let (private, public) = generate(options);
            let expected = Ok(public.replace(" a comment\n", ""));
            assert_eq!(of(&data(&[("id_rsa", &private)])), expected);
            assert_eq!(of(&data(&[("ssh-privatekey", &private)])), expected);
            assert_eq!(of(&data(&[("id_rsa", b"any"), (PUBLIC, public.as_bytes())])), expected);
        }
    }

    #[test]
    fn without_a_public_key_the_message_says_what_to_add() {
        let (pem, _) = generate(&["-t", "ecdsa", "-m", "PEM"]);
        assert!(of(&data(&[("id_rsa", &pem)])).unwrap_err().contains("ssh-keygen -y"));
        assert!(of(&data(&[("password", b"secret")])).unwrap_err().contains("add one as id_rsa"));
        // A private key under the wrong name must never reach a machine.
        assert!(of(&data(&[(PUBLIC, &pem)])).unwrap_err().contains("no OpenSSH public key"));
    }
}
