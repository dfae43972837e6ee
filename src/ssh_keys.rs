//! Makes SSH keys.

use ring::{
    rand::{SystemRandom, generate},
    signature::{Ed25519KeyPair, KeyPair},
};
use ssh_key::{
    LineEnding, PrivateKey,
    private::{Ed25519Keypair, Ed25519PrivateKey},
    public::Ed25519PublicKey,
};

/// The private key and the public one, as OpenSSH writes them.
pub fn new_key() -> anyhow::Result<(String, String)> {
    let failed = || anyhow::anyhow!("cannot make an SSH key");
    let seed: [u8; 32] = generate(&SystemRandom::new()).map_err(|_| failed())?.expose();
    let public = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(|_| failed())?.public_key().as_ref().try_into()?;
    let key = PrivateKey::from(Ed25519Keypair {
        public: Ed25519PublicKey(public),
        private: Ed25519PrivateKey::from_bytes(&seed),
    });
    Ok((key.to_openssh(LineEnding::LF)?.to_string(), key.public_key().to_openssh()? + "\n"))
}
