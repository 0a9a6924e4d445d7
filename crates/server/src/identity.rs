//! Who is asking: a client certificate or a bearer token, and then impersonation.

use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use muster_access::{Attempt, Target, account_user, authorize, split_account_username};
use muster_model::{ApiError, State, Text, Time, User};
use percent_encoding::percent_decode_str;
use x509_parser::oid_registry::OID_X509_SERIALNUMBER;
use x509_parser::x509::AttributeTypeAndValue;

use crate::tokens::{OWN_AUDIENCES, Tokens};

pub(crate) const AUTHENTICATED: &str = "system:authenticated";
const UNAUTHENTICATED: &str = "system:unauthenticated";
const AUTHENTICATION_GROUP: &str = "authentication.k8s.io";

/// What a client certificate says. TLS has verified it.
pub(crate) struct Certified {
    user: Arc<User>,
    expires: Time,
}

impl Certified {
    pub fn read(der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let text = |attribute: &AttributeTypeAndValue| attribute.as_str().ok().map(Text::new);
        let username = certificate.subject().iter_common_name().find_map(text).filter(|name| !name.is_empty())?;
        let groups = certificate.subject().iter_organization().filter_map(text).chain([AUTHENTICATED.into()]).collect();
        let expires = Time::from_unix_seconds(certificate.validity().not_after.timestamp());
        let uid = certificate.subject().iter_by_oid(&OID_X509_SERIALNUMBER).find_map(text).unwrap_or_default();
        Some(Self { user: Arc::new(User { username, uid, groups, ..User::default() }), expires })
    }

    pub fn user(&self, now: Time) -> Option<Arc<User>> {
        (now <= self.expires).then(|| self.user.clone())
    }

    pub fn is_in(&self, group: &str) -> bool {
        self.user.groups.iter().any(|own| own == group)
    }
}

pub(crate) fn authenticate(
    certified: Option<&Certified>,
    headers: &HeaderMap,
    tokens: &Tokens,
    state: &State,
    now: Time,
) -> Result<Arc<User>, ApiError> {
    let bearer = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    // A token decides alone, so that `kubectl --token` does not act as the admin whose certificate it also sends.
    let user = match bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        Some((_, token)) => {
            let signed = tokens.verify(token.trim(), state, now).ok();
            let ours = signed.filter(|signed| OWN_AUDIENCES.iter().any(|audience| signed.is_meant_for(audience)));
            ours.map(|signed| signed.user.clone())
        }
        None => certified.and_then(|certified| certified.user(now)),
    };
    user.ok_or_else(|| ApiError::new(401, "Unauthorized", "Unauthorized"))
}

/// The user that the `Impersonate-` headers ask for, if there are any and `actor` may be each thing that they name.
pub(crate) fn impersonate(actor: &User, headers: &HeaderMap, state: &State) -> Result<Option<User>, ApiError> {
    let may_be = |group, resource: &str, namespace, name: &str| {
        let target = Target::objects(group, resource, name);
        authorize(state, actor, &Attempt { verb: "impersonate", namespace, target })
    };
    let mut asked: Option<User> = None;
    for (header, value) in headers {
        let Some(part) = header.as_str().strip_prefix("impersonate-") else { continue };
        let value =
            str::from_utf8(value.as_bytes()).map_err(|_| ApiError::bad_request(format!("{header} is not UTF-8")))?;
        match part {
            "user" => {
                match split_account_username(value) {
                    Some((namespace, name)) => may_be("", "serviceaccounts", namespace, name)?,
                    None => may_be("", "users", "", value)?,
                }
                asked.get_or_insert_default().username = value.into();
            }
            "group" => {
                may_be("", "groups", "", value)?;
                asked.get_or_insert_default().groups.push(value.into());
            }
            "uid" => {
                may_be(AUTHENTICATION_GROUP, "uids", "", value)?;
                asked.get_or_insert_default().uid = value.into();
            }
            _ => {
                let Some(key) = part.strip_prefix("extra-") else { continue };
                let key = percent_decode_str(key).decode_utf8_lossy();
                may_be(AUTHENTICATION_GROUP, &format!("userextras/{key}"), "", value)?;
                asked.get_or_insert_default().extra.entry(key.into()).or_default().push(value.into());
            }
        }
    }
    let Some(mut user) = asked else { return Ok(None) };
    if user.username.is_empty() {
        return Err(ApiError::bad_request("a group, uid or extra cannot be impersonated without a user"));
    }
    if let Some((namespace, name)) = split_account_username(&user.username).filter(|_| user.groups.is_empty()) {
        user.groups = account_user(namespace, name).groups;
    }
    if !user.groups.iter().any(|group| group == AUTHENTICATED || group == UNAUTHENTICATED) {
        user.groups.push(if user.username == "system:anonymous" { UNAUTHENTICATED } else { AUTHENTICATED }.into());
    }
    Ok(Some(user))
}
