//! What a URL asks for.

use http::Method;
use muster_model::{ApiError, Text};

/// The path of objects: `/apis/GROUP/VERSION[/namespaces/NAMESPACE]/PLURAL[/NAME[/SUBRESOURCE]]`.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Route {
    pub group: Text,
    pub version: Text,
    /// A Namespace counts as being in itself, which lets a RoleBinding grant access to it.
    pub namespace: Text,
    pub plural: Text,
    pub name: Text,
    pub subresource: Text,
    /// The old way to watch, with `/watch` after the version.
    pub watch_prefix: bool,
    /// More follows the subresource, which only `proxy` allows.
    pub overlong: bool,
}

impl Route {
    /// `None` for any other path, such as those of discovery.
    pub fn parse(path: &str) -> Option<Self> {
        let mut parts = path.trim_matches('/').split('/').peekable();
        let group = match parts.next()? {
            "api" => "",
            "apis" => parts.next().filter(|group| !group.is_empty())?,
            _ => return None,
        };
        let version = parts.next()?;
        let watch_prefix = parts.next_if_eq(&"watch").is_some();
        let (mut plural, mut name, mut namespace) = (parts.next()?, parts.next().unwrap_or_default(), "");
        if plural == "namespaces" {
            namespace = name;
            if let Some(inner) = parts.next_if(|part| !matches!(*part, "status" | "finalize")) {
                (plural, name) = (inner, parts.next().unwrap_or_default());
            }
        }
        let subresource = parts.next().unwrap_or_default();
        let overlong =
            (parts.next().is_some() && subresource != "proxy") || (name.is_empty() && !subresource.is_empty());
        let [group, version, namespace, plural, name, subresource] =
            [group, version, namespace, plural, name, subresource].map(Text::new);
        Some(Self { group, version, namespace, plural, name, subresource, watch_prefix, overlong })
    }

    /// The verb that RBAC and discovery know this request by.
    pub fn verb(&self, method: &Method, query: &Query) -> Option<&'static str> {
        let named = !self.name.is_empty();
        Some(match *method {
            Method::GET if self.watch_prefix && self.subresource.is_empty() => "watch",
            _ if self.watch_prefix => return None,
            Method::HEAD if self.subresource == "proxy" => "get",
            Method::GET if named => "get",
            Method::GET if query.flag("watch") => "watch",
            Method::GET => "list",
            Method::POST if named != self.subresource.is_empty() => "create",
            Method::PUT if named => "update",
            Method::PATCH if named => "patch",
            Method::DELETE if named => "delete",
            Method::DELETE => "deletecollection",
            _ => return None,
        })
    }
}

pub(crate) struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// Empty if absent.
    pub fn text<'a>(&'a self, name: &'a str) -> &'a str {
        self.all(name).next().unwrap_or_default()
    }

    /// Anything but `0` and `false` is true, even nothing.
    pub fn optional_flag(&self, name: &str) -> Option<bool> {
        self.all(name).next().map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub fn flag(&self, name: &str) -> bool {
        self.optional_flag(name) == Some(true)
    }

    pub fn value<T: std::str::FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<Option<T>, ApiError> {
        let text = self.text(name);
        let invalid = |error| ApiError::bad_request(format!("{name}: Invalid value: {text:?}: {error}"));
        if text.is_empty() { Ok(None) } else { text.parse().map(Some).map_err(invalid) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(method: Method, url: &str) -> String {
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let Some(route) = Route::parse(path) else { return "no route".into() };
        let verb = route.verb(&method, &Query::parse(query)).filter(|_| !route.overlong).unwrap_or("refused");
        format!("{verb} {}|{}|{}|{}|{}", route.group, route.namespace, route.plural, route.name, route.subresource)
    }

    #[test]
    fn paths_give_their_verb_and_object() {
        assert_eq!(read(Method::GET, "/apis/apps/v1"), "no route");
        assert_eq!(read(Method::GET, "/api/v1/pods?watch"), "watch ||pods||");
        assert_eq!(read(Method::GET, "/api/v1/pods/?watch=False"), "list ||pods||");
        assert_eq!(read(Method::GET, "/api/v1/watch/namespaces/a/pods/b"), "watch |a|pods|b|");
        assert_eq!(read(Method::PUT, "/api/v1/namespaces/a/finalize"), "update |a|namespaces|a|finalize");
        assert_eq!(
            read(Method::PATCH, "/apis/apps/v1/namespaces/a/deployments/b/scale"),
            "patch apps|a|deployments|b|scale"
        );
        assert_eq!(read(Method::POST, "/api/v1/namespaces/a/pods/b"), "refused |a|pods|b|");
        assert_eq!(read(Method::DELETE, "/api/v1/namespaces/a/pods//status"), "refused |a|pods||status");
    }
}
