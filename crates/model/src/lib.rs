//! Objects, cluster state and plans: the vocabulary that every other crate shares.
