macro_rules! switches {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Every way in which muster differs from Kubernetes on purpose. `docs/compatibility.md` has a row for each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Behaviour {
            $($(#[$doc])* pub $name: bool,)*
        }

        impl Behaviour {
            pub const MUSTER: Self = Self { $($name: true,)* };
            pub const KUBERNETES: Self = Self { $($name: false,)* };
            pub const SWITCHES: &[&str] = &[$(stringify!($name),)*];
        }
    };
}

switches! {
    /// A container without a readiness probe is not ready until the ports that Services aim at are listening.
    wait_for_ports,
    /// A container that is not yet ready is probed early and often; those probes never count as failures.
    eager_probes,
    /// A pod leaves the traffic, and finishes what was open, before it gets its stop signal.
    drain_before_stop,
    /// Pods that fail at once are replaced with back-off.
    replacement_back_off,
    /// A StatefulSet replaces a pod of a superseded revision that was never ready.
    stateful_recovery,
    /// A StatefulSet waits a moment before it reuses the name of a pod that a client deleted.
    name_reuse_pause,
    /// `muster.dev/scale-down-step` bounds how many pods stop at a time.
    scale_down_steps,
    /// `muster.dev/rollback: auto` returns a failed rollout to its last good revision.
    auto_rollback,
    /// `muster.dev/config: versioned` makes ConfigMaps and Secrets part of a revision.
    versioned_config,
    /// Spread constraints still hold after a rollout or a scale-down.
    keep_spread,
    /// A drain that a budget blocks starts a replacement first.
    drain_surge,
    /// No pod is evicted while most of the cluster's nodes are down, even if they make up whole zones.
    cluster_wide_caution,
    /// Dropping `replicas` from an autoscaled workload keeps the current count.
    keep_autoscaled_replicas,
}
