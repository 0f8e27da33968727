//! A private certificate authority for TLS tests.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use tempfile::TempDir;

use crate::process::find_program;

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
        Self::for_hosts(&["localhost", "127.0.0.1"])
    }

    /// One certificate in every role, as `openssl req -x509` makes it by default: an authority's, with no
    /// host names.
    pub fn self_signed() -> Self {
        Self::self_signed_with(&[])
    }

    /// As [`self_signed`](Self::self_signed), with more arguments for `openssl`.
    pub fn self_signed_with(arguments: &[&str]) -> Self {
        let certs = Self::generate().with_one_certificate();
        let mut openssl = Command::new(find_program("openssl"));
        openssl
            .args(["req", "-x509", "-nodes", "-subj", "/CN=store"])
            .args(arguments);
        openssl
            .arg("-keyout")
            .arg(&certs.server_key)
            .arg("-out")
            .arg(&certs.ca);
        let output = openssl.output().expect("run openssl");
        assert!(output.status.success(), "{output:?}");
        fs::set_permissions(&certs.server_key, Permissions::from_mode(0o644))
            .expect("open the key");
        certs
    }

    /// As [`self_signed`](Self::self_signed), but it ran out long ago.
    pub fn self_signed_and_expired() -> Self {
        let certs = Self::generate().with_one_certificate();
        let (mut params, key) = (params("store", &[]), new_key());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(2001, 1, 1);
        let certificate = params.self_signed(&key).expect("sign a certificate");
        fs::write(&certs.ca, certificate.pem()).expect("write a PEM file");
        fs::write(&certs.server_key, key.serialize_pem()).expect("write a PEM file");
        certs
    }

    fn with_one_certificate(mut self) -> Self {
        (self.server_cert, self.client_cert) = (self.ca.clone(), self.ca.clone());
        self.client_key = self.server_key.clone();
        self
    }

    /// As [`generate`](Self::generate), with a server's certificate for these names.
    pub fn for_hosts(hosts: &[&str]) -> Self {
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
        let (server_cert, server_key) = issue("server", params("localhost", hosts));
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
    // An unoptimized build is very slow to verify the other curve.
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("generate a key")
}
