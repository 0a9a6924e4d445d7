use std::fmt::{self, Display};

/// A long key would otherwise be repeated in every error about what lies under it.
const LONGEST_SHOWN_KEY: usize = 512;

/// Where a walk stands. It lives on the stack and becomes text only for an error.
#[derive(Clone, Copy)]
pub(crate) enum Path<'a> {
    Root(&'a str),
    Field(&'a Path<'a>, &'a str),
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl Path<'_> {
    pub const ROOT: Self = Self::Root("");

    pub fn field<'a>(&'a self, name: &'a str) -> Path<'a> {
        Path::Field(self, name)
    }

    pub fn key<'a>(&'a self, key: &'a str) -> Path<'a> {
        Path::Key(self, key)
    }

    pub fn index(&self, index: usize) -> Path<'_> {
        Path::Index(self, index)
    }

    /// As an error names it: the root has no name.
    pub fn shown(&self) -> String {
        Some(self.to_string()).filter(|path| !path.is_empty()).unwrap_or_else(|| "<nil>".into())
    }
}

pub(crate) fn shortened(key: &str) -> &str {
    &key[..key.floor_char_boundary(LONGEST_SHOWN_KEY)]
}

impl Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root(name) => f.write_str(name),
            Self::Field(Self::Root(""), name) => f.write_str(shortened(name)),
            Self::Field(parent, name) => write!(f, "{parent}.{}", shortened(name)),
            Self::Key(parent, key) => write!(f, "{parent}[{}]", shortened(key)),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}
