//! A compiled expression.

use super::Datum;
use crate::pattern::Pattern;

pub(crate) enum Term {
    Literal(Datum),
    Name(String),
    Select(Box<Term>, String, Access),
    Index(Box<[Term; 2]>, Access),
    List(Vec<(Term, Access)>),
    Map(Vec<([Term; 2], Access)>),
    /// `||` is decided by a true operand, `&&` by a false one.
    Logic {
        deciding: bool,
        operands: Vec<Term>,
    },
    Conditional(Box<[Term; 3]>),
    Loop(Box<Loop>),
    /// `matches`, `find` or `findAll` with a constant pattern.
    Search(String, Box<Term>, Pattern),
    /// A function or an operator. A method's receiver is its first argument.
    Call {
        name: String,
        is_method: bool,
        arguments: Vec<Term>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Plain,
    /// `has(a.b)`
    Test,
    /// Written with a question mark.
    Optional,
}

/// Every construct that binds a name.
pub(crate) struct Loop {
    pub kind: LoopKind,
    pub range: Term,
    /// The item or key; or the index or key, and then the value.
    pub names: Vec<String>,
    pub filter: Option<Term>,
    pub body: Term,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LoopKind {
    All,
    Exists,
    ExistsOne,
    Filter,
    List,
    MapValues,
    MapEntries,
    SortBy,
    /// These three run at most once.
    Bind,
    OptionalMap,
    OptionalFlatMap,
}

impl Term {
    pub fn children(&self) -> Vec<&Self> {
        match self {
            Self::Literal(_) | Self::Name(_) => Vec::new(),
            Self::Select(operand, ..) | Self::Search(_, operand, _) => vec![operand],
            Self::Index(operands, _) => operands.iter().collect(),
            Self::Conditional(operands) => operands.iter().collect(),
            Self::List(items) => items.iter().map(|(item, _)| item).collect(),
            Self::Map(entries) => entries.iter().flat_map(|(pair, _)| pair).collect(),
            Self::Loop(it) => [&it.range, &it.body].into_iter().chain(&it.filter).collect(),
            Self::Call { arguments: operands, .. } | Self::Logic { operands, .. } => operands.iter().collect(),
        }
    }

    pub fn height(&self) -> usize {
        1 + self.children().into_iter().map(Self::height).max().unwrap_or(0)
    }

    pub fn mentions(&self, name: &str) -> bool {
        matches!(self, Self::Name(own) if own == name) || self.children().iter().any(|child| child.mentions(name))
    }
}
