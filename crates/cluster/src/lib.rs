//! The live control plane: store, registry and controllers on the real clock.
