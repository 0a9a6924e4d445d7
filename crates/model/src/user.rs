use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Text;

/// Who makes a request, in the shape of the API's `UserInfo`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    pub username: Text,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub uid: Text,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Text>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<Text, Vec<Text>>,
}

impl User {
    /// Members may do anything, whatever RBAC says.
    pub const MASTERS: &str = "system:masters";

    pub fn master(username: &str) -> Self {
        let groups = vec![Self::MASTERS.into(), "system:authenticated".into()];
        Self { username: username.into(), groups, ..Self::default() }
    }

    pub fn is_master(&self) -> bool {
        self.groups.iter().any(|group| group == Self::MASTERS)
    }
}
