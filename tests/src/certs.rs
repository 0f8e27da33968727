//! A private certificate authority for TLS tests.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use tempfile::TempDir;

/// The PEM files of a new authority, a server and a client. They are removed on drop.
///
/// Any user can read them. For a server that insists on a private key file, copy it with
/// [`Server::write`](crate::process::Server::write).
#[derive(Debug)]
pub struct Certs {
    /// The authority's certificate.
    pub ca: PathBuf,
    /// A certificate for `127.0.0.1` and `localhost`. Servers may also show it to each other as clients.
    pub server_cert: PathBuf,
    /// Its PKCS #8 key.
    pub server_key: PathBuf,
    /// A client's certificate, with the common name `dlock`.
    pub client_cert: PathBuf,
    /// Its PKCS #8 key.
    pub client_key: PathBuf,
    _dir: TempDir,
}

impl Certs {
    /// Makes a set that no other set trusts.
    pub fn generate() -> Self {
        let dir = tempfile::tempdir().expect("make a temporary folder");
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).expect("open the folder");
        let write = |name: &str, pem: String| {
            let path = dir.path().join(name);
            fs::write(&path, pem).expect("write a PEM file");
            path
        };

        let mut authority = params("dlock test authority", &[]);
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let authority =
            CertifiedIssuer::self_signed(authority, new_key()).expect("sign the authority");

        let issue = |name: &str, mut params: CertificateParams| {
            params.use_authority_key_identifier_extension = true;
            params.extended_key_usages = vec![
                ExtendedKeyUsagePurpose::ServerAuth,
                ExtendedKeyUsagePurpose::ClientAuth,
            ];
            let key = new_key();
            let cert = params
                .signed_by(&key, &authority)
                .expect("sign a certificate");
            (
                write(&format!("{name}.pem"), cert.pem()),
                write(&format!("{name}.key"), key.serialize_pem()),
            )
        };
        let (server_cert, server_key) =
            issue("server", params("localhost", &["localhost", "127.0.0.1"]));
        let (client_cert, client_key) = issue("client", params("dlock", &["dlock"]));
        Self {
            ca: write("ca.pem", authority.pem()),
            server_cert,
            server_key,
            client_cert,
            client_key,
            _dir: dir,
        }
    }
}

fn params(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<String> = hosts.iter().map(|&host| host.into()).collect();
    let mut params = CertificateParams::new(hosts).expect("valid host names");
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params
}

fn new_key() -> KeyPair {
    KeyPair::generate().expect("generate a key")
}
