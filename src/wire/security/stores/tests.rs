//! Stores that keytool and openssl make are in the `security-java` suite of `scripts/compat`.

use super::*;

fn problem(bytes: &[u8]) -> Option<Problem> {
    decode(bytes, &Passwords::default()).and_then(|contents| contents.key).err()
}

#[test]
fn a_jks_store_that_claims_more_than_it_holds_is_damaged() {
    let head = b"\xfe\xed\xfe\xed\0\0\0\x02";
    let key = [&b"\0\0\0\x01\0\x01a"[..], &[0; 8]].concat();
    let (one, most) = (1_u32.to_be_bytes(), u32::MAX.to_be_bytes());
    for body in [
        most.to_vec(),
        [&one, &key[..], &most].concat(),
        [&one, &key[..], &[0; 4], &most].concat(),
        [&one, &key[..], &[0; 8]].concat(),
    ] {
        let store = [head, &body[..], &[0; 20]].concat();
        for len in 4..=store.len() {
            let found = problem(&store[..len]).unwrap();
            assert!(found.contains("damaged JKS"), "{len} bytes of {body:?}: {found}");
        }
    }
}

#[test]
fn a_format_that_cannot_be_read_comes_with_its_remedy() {
    let pem = |label, body| format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----");
    for (bytes, remedy) in [
        (pem("RSA PRIVATE KEY", "Proc-Type: 4,ENCRYPTED\n\nAAAA").into_bytes(), "openssl pkcs8"),
        (pem("ENCRYPTED PRIVATE KEY", "AAAA").into_bytes(), "ssl.key.password"),
        (pem("CERTIFICATE", "A?").into_bytes(), "copy it again"),
        (b"-----BEGIN PRIVATE KEY-----\nAAAA".to_vec(), "copy it again"),
        (b"\xce\xce\xce\xce".to_vec(), "keytool -importkeystore"),
        (b"\x30\x82\0\0".to_vec(), "keytool -importkeystore"),
    ] {
        let found = problem(&bytes).unwrap();
        assert!(found.contains(remedy), "{found}");
    }
}
