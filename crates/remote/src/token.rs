//! The token that lets a machine join. It is signed, so nothing is stored for it.

use std::fmt::{self, Display};
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use muster_model::{ApiError, Time};
use muster_server::Credentials;
use ring::digest::{SHA256, digest};
use ring::hmac;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::wire::unauthorized;

const PREFIX: &str = "muster1";
const HASH_LETTERS: usize = 43;

/// Who made a token for whom.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Bearer {
    Guest,
    /// A server, for its own machine.
    Server,
}

impl Bearer {
    fn key(self, credentials: &Credentials) -> hmac::Key {
        credentials.secret_for(if self == Self::Guest { "join" } else { "join as a server" })
    }
}

#[derive(Clone)]
pub struct Token {
    /// The hash of the cluster's CA certificate. The token is shown only to a server that this CA vouches for.
    pub pin: String,
    expires: i64,
    signature: Vec<u8>,
}

pub(crate) fn fingerprint(bytes: &[u8]) -> String {
    BASE64.encode(digest(&SHA256, bytes))
}

pub(crate) fn pin_of(ca_pem: &[u8]) -> String {
    CertificateDer::from_pem_slice(ca_pem).map(|ca| fingerprint(&ca)).unwrap_or_default()
}

impl Token {
    pub(crate) fn new(credentials: &Credentials, bearer: Bearer, expires: Time) -> Self {
        let expires = expires.unix_seconds();
        let signature = hmac::sign(&bearer.key(credentials), &expires.to_be_bytes()).as_ref().into();
        Self { pin: pin_of(credentials.ca_certificate().as_bytes()), expires, signature }
    }

    /// It needs no end, since it never leaves a process that has the cluster's keys but to go to another.
    pub fn for_server(credentials: &Credentials) -> Self {
        Self::new(credentials, Bearer::Server, Time::EPOCH)
    }

    pub(crate) fn verify(&self, credentials: &Credentials, now: Time) -> Result<Bearer, ApiError> {
        let signed = |bearer: &Bearer| {
            hmac::verify(&bearer.key(credentials), &self.expires.to_be_bytes(), &self.signature).is_ok()
        };
        match [Bearer::Guest, Bearer::Server].into_iter().find(signed) {
            None => Err(unauthorized("the token is wrong; copy the whole command that `muster token` prints")),
            Some(Bearer::Guest) if now.unix_seconds() > self.expires => {
                let expired = Time::from_unix_seconds(self.expires);
                Err(unauthorized(format!("the token expired at {expired}; get a new one with `muster token`")))
            }
            Some(bearer) => Ok(bearer),
        }
    }
}

impl Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}.{}.{}.{}", self.pin, self.expires, BASE64.encode(&self.signature))
    }
}

impl FromStr for Token {
    type Err = ApiError;

    fn from_str(text: &str) -> Result<Self, ApiError> {
        let parse = || match text.trim().split('.').collect::<Vec<_>>()[..] {
            [PREFIX, pin, expires, signature] if pin.len() == HASH_LETTERS => Some(Self {
                pin: pin.into(),
                expires: expires.parse().ok()?,
                signature: BASE64.decode(signature).ok()?,
            }),
            _ => None,
        };
        parse().ok_or_else(|| unauthorized("this is not a token; copy the whole command that `muster token` prints"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_only_unaltered_in_time_and_in_its_own_cluster() {
        let now = Time::from_unix_seconds(1_800_000_000);
        let [own, other] = [(); 2].map(|()| Credentials::generate(now).unwrap());
        let text = Token::new(&own, Bearer::Guest, now.plus_seconds(60)).to_string();
        let check = |text: &str, keys, now| text.parse::<Token>()?.verify(keys, now);
        assert_eq!(check(&format!(" {text}\r\n"), &own, now), Ok(Bearer::Guest));
        assert!(check(&text, &own, now.plus_seconds(61)).unwrap_err().message.contains("expired"));
        assert!(check(&text, &other, now).unwrap_err().message.contains("wrong"));
        let mut rng = fastrand::Rng::with_seed(9);
        for _ in 0..500 {
            let (at, mut altered) = (rng.usize(PREFIX.len() + HASH_LETTERS + 1..text.len()), text.clone());
            altered.replace_range(at..=at, &rng.alphanumeric().to_string());
            assert_eq!(check(&altered, &own, now).is_ok(), altered == text, "{altered}");
        }
    }
}
