//! The kind of key behind every certificate that railcheck makes.

use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};

/// With rcgen's default, P-384, a fleet's handshakes would take minutes.
pub(crate) fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}
