//! The table of kinds, with their defaults, validation and columns.
