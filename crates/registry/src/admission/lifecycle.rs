//! Nothing new goes into a namespace, or under a definition, that is on its way out.

use muster_model::{ApiError, Cause, Resource};

use crate::transaction::Transaction;

impl Transaction<'_> {
    pub(super) fn check_open(&self) -> Result<(), ApiError> {
        let definition = self.state().find(Resource::CustomResourceDefinitions, "", self.key.resource.as_str());
        if definition.is_some_and(|definition| definition.meta.is_deleting()) {
            let why = "create not allowed while custom resource definition is terminating";
            return Err(ApiError::new(405, "MethodNotAllowed", why));
        }
        if !self.kind.namespaced {
            return Ok(());
        }
        let name = &self.key.namespace;
        match self.state().find(Resource::Namespaces, "", name) {
            None => Err(ApiError::not_found(&Resource::Namespaces, name)),
            Some(namespace) if namespace.meta.is_deleting() => {
                let message = format!("namespace {name} is being terminated");
                let cause =
                    Cause { reason: "NamespaceTerminating".into(), message, field: "metadata.namespace".into() };
                let why = format!("unable to create new content in namespace {name} because it is being terminated");
                Err(self.forbidden(why).with_causes(vec![cause]))
            }
            Some(_) => Ok(()),
        }
    }
}
