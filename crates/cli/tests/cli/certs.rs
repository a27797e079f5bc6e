//! `certs`. The system tests use what it makes.

use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};

use crate::support::Site;

#[test]
fn every_key_is_on_the_curve_that_is_quick() {
    let site = Site::new();
    site.run("railcheck certs n0 --coordinator head", 0);
    for name in ["ca", "coordinator", "nodes/n0"] {
        let pem = site.run(&format!("cat certs/{name}.key"), 0).stdout();
        assert_eq!(KeyPair::from_pem(&pem).unwrap().algorithm(), &PKCS_ECDSA_P256_SHA256, "{name}");
    }
}
