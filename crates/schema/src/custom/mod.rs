//! The schemas of custom resources.

pub(crate) struct Constraints {
    nullable: bool,
}

impl Constraints {
    pub fn keeps_null(&self) -> bool {
        self.nullable
    }
}
