//! The pod lifecycle as a state machine, and a simulated runtime for it.
