use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::Text;

/// A count or a percentage; a port's number or its name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum IntOrString {
    Int(i64),
    String(Text),
}

impl Default for IntOrString {
    fn default() -> Self {
        Self::Int(0)
    }
}

impl IntOrString {
    pub fn percent(&self) -> Option<i64> {
        match self {
            Self::Int(_) => None,
            Self::String(text) => text.strip_suffix('%')?.parse().ok(),
        }
    }

    /// 25% of 6 is 2.
    pub fn of_rounded_up(&self, total: i64) -> i64 {
        self.of(total, 99)
    }

    /// 25% of 6 is 1.
    pub fn of_rounded_down(&self, total: i64) -> i64 {
        self.of(total, 0)
    }

    fn of(&self, total: i64, rounding: i64) -> i64 {
        match self {
            Self::Int(count) => *count,
            Self::String(_) => self.percent().unwrap_or(0).saturating_mul(total).saturating_add(rounding) / 100,
        }
    }
}

impl Display for IntOrString {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(number) => number.fmt(f),
            Self::String(text) => text.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_rounds_as_asked() {
        let quarter = IntOrString::String("25%".into());
        assert_eq!((quarter.of_rounded_up(6), quarter.of_rounded_down(6)), (2, 1));
        assert_eq!((quarter.of_rounded_up(4), quarter.of_rounded_down(4)), (1, 1));
        assert_eq!(IntOrString::Int(3).of_rounded_up(6), 3);
    }
}
