//! The options of each verb, from the query and for deletions from the body.

use http::header::USER_AGENT;
use muster_model::{ApiError, DeleteOptions, FieldError, Problem, Revision};
use muster_registry::{FieldValidation, Options};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::Call;

const LONGEST_MANAGER: usize = 128;

fn refuse_if_any(kind: &str, errors: &[FieldError]) -> Result<(), ApiError> {
    if errors.is_empty() { Ok(()) } else { Err(ApiError::invalid("meta.k8s.io", kind, "", errors)) }
}

fn unsupported(field: &str, value: impl Into<Value>, supported: &[&str]) -> FieldError {
    let listed: Vec<_> = supported.iter().map(|value| format!("{value:?}")).collect();
    FieldError::new(field, Problem::NotSupported(value.into()), format!("supported values: {}", listed.join(", ")))
}

pub(crate) struct ListOptions {
    pub revision: Option<Revision>,
    /// As of `revision`, and no later.
    pub exact: bool,
    pub limit: usize,
    pub send_initial_events: Option<bool>,
    pub bookmarks: bool,
    pub timeout_seconds: Option<u64>,
}

impl ListOptions {
    pub fn of(call: &Call) -> Result<Self, ApiError> {
        const MATCH: &str = "resourceVersionMatch";
        let query = &call.query;
        let (revision, matching) = (query.value::<Revision>("resourceVersion")?, query.text(MATCH));
        let (initial, continues) = (query.optional_flag("sendInitialEvents"), !query.text("continue").is_empty());
        let (watches, matches) = (call.verb == "watch", !matching.is_empty());
        let forbidden = [
            (!watches && initial.is_some(), "sendInitialEvents", "is forbidden for list"),
            (!watches && matches && revision.is_none(), MATCH, "is forbidden unless resourceVersion is provided"),
            (matches && continues, MATCH, "is forbidden when continue is provided"),
            (matching == "Exact" && revision == Some(0), MATCH, "\"exact\" is forbidden for resourceVersion \"0\""),
            (
                watches && matches && initial.is_none(),
                MATCH,
                "is forbidden for watch unless sendInitialEvents is provided",
            ),
        ];
        let broken = forbidden.into_iter().filter(|(is_broken, ..)| *is_broken);
        let mut errors: Vec<_> =
            broken.map(|(_, field, why)| FieldError::forbidden(field, format!("{field} {why}"))).collect();
        if watches && initial.is_some() && matching != "NotOlderThan" {
            errors.push(FieldError::forbidden(
                MATCH,
                format!("sendInitialEvents requires setting {MATCH} to NotOlderThan"),
            ));
        }
        if !matches!(matching, "" | "Exact" | "NotOlderThan") {
            errors.push(unsupported(MATCH, matching, &["Exact", "NotOlderThan", ""]));
        }
        refuse_if_any("ListOptions", &errors)?;
        if continues && revision > Some(0) {
            return Err(ApiError::bad_request("specifying resource version is not allowed when using continue"));
        }

        let positive =
            |name| Ok::<_, ApiError>(query.value::<i64>(name)?.filter(|value| *value > 0).map(i64::unsigned_abs));
        let limit = positive("limit")?;
        Ok(Self {
            revision,
            exact: matching == "Exact" || (!matches && limit.is_some() && revision > Some(0)),
            limit: limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX),
            send_initial_events: initial,
            bookmarks: query.flag("allowWatchBookmarks"),
            timeout_seconds: positive("timeoutSeconds")?,
        })
    }
}

fn is_dry_run<'a>(values: impl Iterator<Item = &'a str>, errors: &mut Vec<FieldError>) -> bool {
    let values: Vec<_> = values.collect();
    if values.iter().any(|value| *value != "All") {
        errors.push(unsupported("dryRun", values.clone(), &["All"]));
    }
    !values.is_empty()
}

/// For create, update and patch.
pub(crate) fn write_options(call: &Call, applies: bool) -> Result<Options, ApiError> {
    let (query, mut errors) = (&call.query, Vec::new());
    let manager = query.text("fieldManager");
    if manager.is_empty() && applies {
        errors.push(FieldError::required("fieldManager", "is required for apply patch"));
    } else if manager.len() > LONGEST_MANAGER {
        errors.push(FieldError::new(
            "fieldManager",
            Problem::TooLong,
            format!("may not be more than {LONGEST_MANAGER} bytes"),
        ));
    } else if manager.contains(char::is_control) {
        errors.push(FieldError::invalid("fieldManager", manager, "must have only printable characters"));
    }
    if call.verb == "patch" && !applies && query.optional_flag("force").is_some() {
        errors.push(FieldError::forbidden("force", "may not be specified for non-apply patch"));
    }
    let field_validation = match query.text("fieldValidation") {
        "Ignore" => FieldValidation::Ignore,
        "Strict" => FieldValidation::Strict,
        "" | "Warn" => FieldValidation::Warn,
        other => {
            errors.push(unsupported("fieldValidation", other, &["", "Ignore", "Strict", "Warn"]));
            FieldValidation::Warn
        }
    };
    let dry_run = is_dry_run(query.all("dryRun"), &mut errors);
    let kind = match call.verb {
        "create" => "CreateOptions",
        "update" => "UpdateOptions",
        _ => "PatchOptions",
    };
    refuse_if_any(kind, &errors)?;

    // A header that can be read as text is ASCII, so it can be cut anywhere.
    let program = call.header(USER_AGENT).split('/').next().unwrap_or_default();
    let names = [manager, &program[..program.len().min(LONGEST_MANAGER)]];
    let field_manager = names.into_iter().find(|name| !name.is_empty()).unwrap_or("unknown").into();
    Ok(Options { dry_run, field_manager, field_validation, force: query.flag("force"), ..Options::default() })
}

/// From the body, or without one from the query.
pub(crate) async fn delete_options(call: &mut Call) -> Result<(DeleteOptions, Options), ApiError> {
    let bytes = call.body.read().await?;
    let mut given = if bytes.is_empty() {
        let query = &call.query;
        json!({
            "gracePeriodSeconds": query.value::<i64>("gracePeriodSeconds")?,
            "propagationPolicy": query.all("propagationPolicy").next(),
            "orphanDependents": query.optional_flag("orphanDependents"),
        })
    } else {
        call.decode_as(bytes, "v1", "DeleteOptions").await?
    };

    let mut errors = Vec::new();
    let policies = ["Foreground", "Background", "Orphan"];
    match (given["propagationPolicy"].as_str(), given["orphanDependents"].as_bool()) {
        (Some(policy), Some(_)) => {
            let why = "orphanDependents and deletionPropagation cannot be both set";
            errors.push(FieldError::invalid("propagationPolicy", policy, why));
        }
        (Some(policy), None) if !policies.contains(&policy) => {
            errors.push(unsupported("propagationPolicy", policy, &policies))
        }
        (None, Some(orphan)) => given["propagationPolicy"] = if orphan { "Orphan" } else { "Background" }.into(),
        _ => {}
    }
    // A dry run that is asked for in either place must delete nothing.
    let in_body = given["dryRun"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let dry_run = is_dry_run(in_body.chain(call.query.all("dryRun")), &mut errors);
    refuse_if_any("DeleteOptions", &errors)?;
    let options = DeleteOptions::deserialize(&given).map_err(|error| ApiError::bad_request(error.to_string()))?;
    Ok((options, Options { dry_run, ..Options::default() }))
}
