//! The client's side of SCRAM-SHA-256-PLUS (RFC 5802), bound to the server's certificate (RFC 5929).

use std::io;
use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use ring::digest::{Algorithm, SHA256, SHA384, SHA512, digest};
use ring::{hmac, pbkdf2};

pub const MECHANISM: &str = "SCRAM-SHA-256-PLUS";
const HEADER: &str = "p=tls-server-end-point,,";
/// The server is not yet trusted when it says how much work to do. PostgreSQL's default is 4,096.
const MAX_ITERATIONS: u32 = 1_000_000;

/// The object ids by which a signature algorithm names a hash other than SHA-256: RSA, ECDSA, RSA-PSS.
const LONG_HASHES: [(&[u8], &Algorithm); 6] = [
    (b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0c", &SHA384),
    (b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0d", &SHA512),
    (b"\x2a\x86\x48\xce\x3d\x04\x03\x03", &SHA384),
    (b"\x2a\x86\x48\xce\x3d\x04\x03\x04", &SHA512),
    (b"\x60\x86\x48\x01\x65\x03\x04\x02\x02", &SHA384),
    (b"\x60\x86\x48\x01\x65\x03\x04\x02\x03", &SHA512),
];

pub struct Scram {
    nonce: String,
    binding: String,
}

impl Scram {
    pub fn new(certificate: &[u8]) -> io::Result<Self> {
        let mut nonce = [0; 18];
        getrandom::fill(&mut nonce).map_err(|error| io::Error::other(error.to_string()))?;
        let fingerprint = digest(signature_hash(certificate).unwrap_or(&SHA256), certificate);
        Ok(Self {
            nonce: BASE64.encode(nonce),
            binding: BASE64.encode([HEADER.as_bytes(), fingerprint.as_ref()].concat()),
        })
    }

    /// PostgreSQL takes the user's name from the start-up message.
    pub fn first_message(&self) -> String {
        format!("{HEADER}n=,r={}", self.nonce)
    }

    /// The answer to the server's challenge, and the signature that the server must then send.
    pub fn answer(&self, challenge: &str, password: &str) -> Option<(String, String)> {
        let mut fields = challenge.split(',');
        let mut field = |name| fields.next()?.strip_prefix(name);
        let nonce = field("r=").filter(|nonce| nonce.starts_with(&self.nonce))?;
        let salt = BASE64.decode(field("s=")?).ok()?;
        let iterations: NonZeroU32 = field("i=")?.parse().ok()?;
        if iterations.get() > MAX_ITERATIONS {
            return None;
        }
        // As in PostgreSQL, a password that cannot be normalized is used as it is.
        let password = stringprep::saslprep(password).unwrap_or(password.into());
        let mut salted = [0; 32];
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA256,
            iterations,
            &salt,
            password.as_bytes(),
            &mut salted,
        );

        let sign = |key: &[u8], text: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes())
        };
        let answer = format!("c={},r={nonce}", self.binding);
        let transcript = format!("n=,r={},{challenge},{answer}", self.nonce);
        let client_key = sign(&salted, "Client Key");
        let signature = sign(digest(&SHA256, client_key.as_ref()).as_ref(), &transcript);
        let proof: Vec<_> = std::iter::zip(client_key.as_ref(), signature.as_ref())
            .map(|(a, b)| a ^ b)
            .collect();
        let server_signature = sign(sign(&salted, "Server Key").as_ref(), &transcript);
        Some((
            format!("{answer},p={}", BASE64.encode(proof)),
            format!("v={}", BASE64.encode(server_signature)),
        ))
    }
}

/// A certificate is a sequence of its signed part, the signature's algorithm, and the signature.
fn signature_hash(certificate: &[u8]) -> Option<&'static Algorithm> {
    let (fields, _) = split_element(certificate)?;
    let (_, rest) = split_element(fields)?;
    let (algorithm, _) = split_element(rest)?;
    let is_named = |id: &[u8]| algorithm.windows(id.len()).any(|window| window == id);
    LONG_HASHES
        .iter()
        .find(|(id, _)| is_named(id))
        .map(|&(_, hash)| hash)
}

/// The contents of the first DER element, and what follows it.
fn split_element(der: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&[_tag, length], rest) = der.split_first_chunk()?;
    if length < 0x80 {
        return rest.split_at_checked(length.into());
    }
    let (digits, rest) = rest.split_at_checked((length & 0x7F).into())?;
    rest.split_at_checked(
        digits
            .iter()
            .fold(0, |length, &digit| length << 8 | usize::from(digit)),
    )
}
