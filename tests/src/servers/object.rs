//! Servers of object storage, each with one bucket, and with all that would call home turned off.

use std::fs;
use std::process::Command;

use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::azure::{AzureAccessKey, AzureAuthorizer, AzureCredential};
use object_store::client::HttpRequest;

use super::ensemble::exchange;
use crate::certs::Certs;
use crate::process::{Server, find_program, free_port};

/// The bucket, or Azure's container.
pub const BUCKET: &str = "locks";
/// The access key's id, or Azure's account.
pub const USER: &str = "test";
/// The secret key. It is valid Base64, as Azure needs.
pub const SECRET: &str = "testtest";

/// A program that stores objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// MinIO, which speaks S3.
    Minio,
    /// SeaweedFS, which speaks S3.
    SeaweedFs,
    /// Microsoft's emulator of Azure Blob Storage.
    Azurite,
}

/// A running server.
#[derive(Debug)]
pub struct ObjectServer {
    /// The process, to kill, restart, freeze or thaw.
    pub server: Server,
    service: Service,
    port: u16,
}

impl ObjectServer {
    /// Starts it, and makes the bucket.
    pub fn start(service: Service) -> Self {
        let (server, port) = (Server::new(&format!("{service:?}")), free_port());
        server.start(match service {
            Service::Minio => minio(&server, port),
            Service::SeaweedFs => seaweedfs(&server, port),
            Service::Azurite => azurite(&server, port),
        });
        let started = Self {
            server,
            service,
            port,
        };
        let bucket = match service {
            Service::Azurite => "?restype=container",
            _ => "",
        };
        let exists = || matches!(started.send("PUT", bucket, ""), Some(200..300 | 409));
        started.server.wait_until(exists);
        started.wait_until_ready();
        started
    }

    /// The loopback port for clients.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// dlock's URL for the bucket.
    pub fn url(&self) -> String {
        self.service.url_at(self.port)
    }

    /// Waits until it stores objects, as after a restart.
    pub fn wait_until_ready(&self) {
        let is_stored = || matches!(self.send("PUT", "/ready", "ready"), Some(200..300));
        // A new SeaweedFS takes one write, and then none for ten seconds.
        self.server.wait_until(|| (0..3).all(|_| is_stored()));
    }

    /// Starts MinIO again, with HTTPS in place of HTTP. It does not wait until that is ready.
    pub fn restart_with_tls(&self, certs: &Certs) {
        let folder = self.server.dir().join("certs");
        fs::copy(&certs.server_cert, folder.join("public.crt")).expect("copy the certificate");
        fs::copy(&certs.server_key, folder.join("private.key")).expect("copy the key");
        self.server.restart();
    }

    /// Lets requests that have no signature use MinIO's bucket.
    pub fn allow_anyone(&self) {
        let policy = serde_json::json!({
            "Version": "2012-10-17",
            "Statement": [{
                "Effect": "Allow",
                "Principal": { "AWS": ["*"] },
                "Action": ["s3:GetObject", "s3:PutObject", "s3:ListBucket"],
                "Resource": [format!("arn:aws:s3:::{BUCKET}"), format!("arn:aws:s3:::{BUCKET}/*")],
            }],
        });
        assert_eq!(self.send("PUT", "?policy", &policy.to_string()), Some(204));
    }

    /// Sends a signed request for `path` in the bucket, and gives the reply's status.
    pub fn send(&self, method: &str, path: &str, body: &str) -> Option<u16> {
        let host = format!("127.0.0.1:{}", self.port);
        let target = match self.service {
            Service::Azurite => format!("/{USER}/{BUCKET}{path}"),
            _ => format!("/{BUCKET}{path}"),
        };
        let mut request = HttpRequest::new(body.to_owned().into());
        *request.method_mut() = method.parse().expect("a method");
        *request.uri_mut() = format!("http://{host}{target}").parse().expect("a URL");
        (request.headers_mut()).insert("content-length", body.len().into());
        self.sign(&mut request).expect("sign the request");

        let mut text =
            format!("{method} {target} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n");
        for (name, value) in request.headers() {
            text += &format!("{name}: {}\r\n", value.to_str().expect("a plain header"));
        }
        let reply = exchange(self.port, &format!("{text}\r\n{body}"))?;
        reply.split(' ').nth(1)?.parse().ok()
    }

    fn sign(&self, request: &mut HttpRequest) -> object_store::Result<()> {
        if self.service == Service::Azurite {
            let blob_type = "BlockBlob".parse().expect("a header");
            request.headers_mut().insert("x-ms-blob-type", blob_type);
            let key = AzureCredential::AccessKey(AzureAccessKey::try_new(SECRET)?);
            return AzureAuthorizer::new(&key, USER).try_authorize(request);
        }
        let key = AwsCredential {
            key_id: USER.into(),
            secret_key: SECRET.into(),
            token: None,
        };
        AwsAuthorizer::new(&key, "s3", "us-east-1").try_authorize(request, None)
    }
}

impl Service {
    /// dlock's URL for such a server at one port, such as a proxy's. With a key in it, no other is looked for.
    pub fn url_at(self, port: u16) -> String {
        let endpoint = format!("endpoint=http://127.0.0.1:{port}");
        match self {
            Self::Azurite => {
                format!("az://{BUCKET}?{endpoint}/{USER}&account_name={USER}&access_key={SECRET}")
            }
            _ => {
                format!("s3://{BUCKET}?{endpoint}&access_key_id={USER}&secret_access_key={SECRET}")
            }
        }
    }
}

fn minio(server: &Server, port: u16) -> Command {
    let mut command = server.command(find_program("minio"));
    command
        .envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")))
        .envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", SECRET)])
        .args(["server", "data", "--certs-dir", "certs", "--quiet"])
        .args(["--address", &format!("127.0.0.1:{port}")]);
    command
}

fn seaweedfs(server: &Server, port: u16) -> Command {
    let identities = serde_json::json!({ "identities": [{
        "name": USER,
        "credentials": [{ "accessKey": USER, "secretKey": SECRET }],
        "actions": ["Admin", "Read", "Write", "List"],
    }] });
    server.write("s3.json", identities.to_string());
    let mut command = server.command(find_program("weed"));
    command
        .env("WEED_MASTER_VOLUME_GROWTH_COPY_1", "1")
        .args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"])
        .args(["-master.telemetry=false", "-master.peers=none"])
        .args(["-master.volumeSizeLimitMB=64", "-volume.max=32"])
        .args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"])
        .arg(format!("-s3.port={port}"))
        .arg(format!("-s3.port.grpc={}", free_port()));
    for part in ["master", "volume", "filer"] {
        command.arg(format!("-{part}.port={}", free_port()));
        command.arg(format!("-{part}.port.grpc={}", free_port()));
    }
    command
}

fn azurite(server: &Server, port: u16) -> Command {
    let mut command = server.command(find_program("azurite-blob"));
    command
        .env("AZURITE_ACCOUNTS", format!("{USER}:{SECRET}"))
        .args(["--blobHost", "127.0.0.1", "--blobPort", &port.to_string()])
        .args(["--inMemoryPersistence", "--silent"])
        .args(["--disableTelemetry", "--skipApiVersionCheck"]);
    command
}
