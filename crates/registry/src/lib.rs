//! The one write path: admit, default, validate, track field owners, commit.
