//! What the proxy is told to do with the requests on one port of the node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use muster_model::Text;
use muster_services::Turns;
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::Certificate;

const LARGEST_COMPILED_PATTERN: usize = 256 * 1024;

/// By port.
pub type Listeners = BTreeMap<u16, Arc<Listener>>;

/// Its keys are host patterns: `shop.test`, `*.test`, or the empty one that fits every host.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Listener {
    pub is_tls: bool,
    pub certificates: BTreeMap<Text, Certificate>,
    /// The first rule that fits wins.
    pub hosts: BTreeMap<Text, Vec<Rule>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub matcher: Matcher,
    pub filters: Vec<Filter>,
    /// Without any, the answer is 500.
    pub backends: Vec<Backend>,
    /// Until the head of the answer.
    pub timeout: Option<Duration>,
    #[serde(skip)]
    pub turns: Turns,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Backend {
    /// The name of a Service's port among the proxy's pools. Without one, the answer is 500.
    pub pool: Option<Text>,
    pub weight: u32,
    pub filters: Vec<Filter>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Matcher {
    pub path: Test,
    pub method: Option<Text>,
    pub headers: Vec<(Text, Test)>,
    pub query: Vec<(Text, Test)>,
    /// The star of its host pattern stands for one label only, as in an Ingress.
    pub is_shallow: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Test {
    Exact(Text),
    /// Whole segments of a path, without a slash at the end.
    Segments(Text),
    Pattern(Pattern),
}

impl Default for Test {
    fn default() -> Self {
        Self::Segments(Text::default())
    }
}

/// A regular expression that must fit the whole text.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern(String, Regex);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Filter {
    RequestHeaders(HeaderChanges),
    ResponseHeaders(HeaderChanges),
    Redirect(Target),
    Rewrite(Target),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HeaderChanges {
    pub set: Vec<muster_services::split::Pair>,
    pub add: Vec<muster_services::split::Pair>,
    pub remove: Vec<Text>,
}

/// The parts of a URL to replace.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Target {
    pub scheme: Option<Text>,
    pub hostname: Option<Text>,
    pub port: Option<u16>,
    pub path: NewPath,
    pub status_code: Option<u16>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NewPath {
    pub replace_full_path: Option<Text>,
    pub replace_prefix_match: Option<Text>,
}

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(source: String) -> Result<Self, regex::Error> {
        let compile = |text: &str| RegexBuilder::new(text).size_limit(LARGEST_COMPILED_PATTERN).build();
        // On its own first, or `a)|(b` would escape the anchors.
        let anchored = compile(&source).and_then(|_| compile(&format!("^(?:{source})$")))?;
        Ok(Self(source, anchored))
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.0
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Test {
    pub fn prefix(path: &str) -> Self {
        Self::Segments(path.trim_end_matches('/').into())
    }

    fn fits(&self, text: &str) -> bool {
        match self {
            Self::Exact(exact) => text == exact,
            Self::Segments(prefix) => {
                text.strip_prefix(&**prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            }
            Self::Pattern(pattern) => pattern.1.is_match(text),
        }
    }
}

impl Matcher {
    fn fits<B>(&self, request: &http::Request<B>) -> bool {
        let header = |(name, test): &(Text, Test)| {
            request
                .headers()
                .get_all(&**name)
                .iter()
                .any(|value| str::from_utf8(value.as_bytes()).is_ok_and(|text| test.fits(text)))
        };
        let parameter = |(name, test): &(Text, Test)| {
            let mut pairs = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
            pairs.find(|(own, _)| *own == **name).is_some_and(|(_, value)| test.fits(&value))
        };
        self.path.fits(request.uri().path())
            && self.method.as_ref().is_none_or(|method| request.method().as_str() == method)
            && self.headers.iter().all(header)
            && self.query.iter().all(parameter)
    }

    /// The higher comes first: an exact path, a pattern, the longest prefix; then the one that asks for more.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        let path = match &self.path {
            Test::Exact(_) => (2, 0),
            Test::Pattern(pattern) => (1, pattern.0.len()),
            Test::Segments(prefix) => (0, prefix.len()),
        };
        (path, self.method.is_some(), self.headers.len(), self.query.len())
    }
}

/// The entries whose pattern fits a host in lower case, the narrowest first. Each comes with whether a star stands
/// for more than one label.
fn fitting<'a, T>(entries: &'a BTreeMap<Text, T>, host: &str) -> impl Iterator<Item = (&'a T, bool)> {
    let has_stars = entries.keys().take(2).any(|pattern| pattern.starts_with('*'));
    let suffixes = host.match_indices('.').take_while(move |_| has_stars).enumerate();
    let starred =
        suffixes.filter_map(|(depth, (dot, _))| Some((entries.get(&*format!("*{}", &host[dot..]))?, depth > 0)));
    let plain = |pattern| entries.get(pattern).map(|entry| (entry, false));
    plain(host).into_iter().chain(starred).chain(plain(""))
}

impl Listener {
    /// `host` is in lower case, and has no port.
    pub fn rule<B>(&self, host: &str, request: &http::Request<B>) -> Option<&Rule> {
        fitting(&self.hosts, host).find_map(|(rules, is_deep)| {
            rules.iter().find(|rule| !(is_deep && rule.matcher.is_shallow) && rule.matcher.fits(request))
        })
    }

    pub fn certificate(&self, server_name: &str) -> Option<&Certificate> {
        fitting(&self.certificates, server_name).next().map(|(certificate, _)| certificate)
    }
}

impl NewPath {
    /// With the prefix `/old` replaced by `/`, `/old/a` becomes `/a`, and `/old` becomes `/`.
    pub fn apply(&self, matcher: &Matcher, path: &str) -> String {
        let new = match (&self.replace_full_path, &self.replace_prefix_match, &matcher.path) {
            (Some(whole), ..) => whole.to_string(),
            (_, Some(new), Test::Segments(old)) => {
                format!("{}{}", new.trim_end_matches('/'), path.strip_prefix(&**old).unwrap_or(path))
            }
            _ => path.into(),
        };
        if new.starts_with('/') { new } else { format!("/{new}") }
    }
}
