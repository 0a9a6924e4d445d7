//! Runs controllers against the registry, on whatever clock it is given.
