//! An agent in the server's own process needs no link.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use muster_agent::Agent;
use muster_model::{Revision, Text};
use muster_placement::usage::UsageSource;
use muster_streams::PodStreams;

impl crate::LocalNode for Agent {
    fn name(&self) -> &Text {
        Agent::name(self)
    }

    fn settle(&self, revision: Revision) -> BoxFuture<'_, bool> {
        Agent::settle(self, revision)
    }

    fn streams(&self) -> Arc<dyn PodStreams> {
        Agent::streams(self)
    }

    fn usage(&self) -> Arc<dyn UsageSource> {
        Agent::usage(self)
    }
}
