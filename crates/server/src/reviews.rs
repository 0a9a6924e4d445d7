//! The kinds that are questions: who is this, and what may they do?

use muster_access::{Attempt, Rule, Target, grant_for, rules_of};
use muster_kinds::Kind;
use muster_model::{ApiError, FieldError, User};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::Call;
use crate::reply::Answer;
use crate::tokens::OWN_AUDIENCES;

pub(crate) const GROUPS: [&str; 2] = ["authentication.k8s.io", "authorization.k8s.io"];

pub(crate) async fn serve(mut call: Call, kind: &Kind) -> Answer {
    let mut review = call.read_as(&kind.api_version, &kind.kind).await?;
    let spec = &review["spec"];
    review["status"] = match kind.kind.as_str() {
        "SelfSubjectReview" => json!({"userInfo": *call.user}),
        "TokenReview" => review_token(&call, spec)?,
        "SelfSubjectRulesReview" => review_rules(&call, text(spec, "namespace"))?,
        "SelfSubjectAccessReview" => review_access(&call, kind, &call.user, spec)?,
        _ => {
            let user = User { username: text(spec, "user").into(), ..User::deserialize(spec).unwrap_or_default() };
            review_access(&call, kind, &user, spec)?
        }
    };
    call.reply(201, &review)
}

fn text<'a>(value: &'a Value, field: &str) -> &'a str {
    value[field].as_str().unwrap_or_default()
}

fn review_token(call: &Call, spec: &Value) -> Result<Value, ApiError> {
    let token = text(spec, "token");
    if token.is_empty() {
        return Err(ApiError::bad_request("token is required for TokenReview in authentication"));
    }
    let asked = spec["audiences"].as_array().map(|audiences| audiences.iter().filter_map(Value::as_str).collect());
    let mut audiences: Vec<&str> = asked.unwrap_or_else(|| OWN_AUDIENCES.into());
    let verified = call.server.credentials.tokens().verify(token, &call.state, call.now).and_then(|signed| {
        audiences.retain(|audience| signed.is_meant_for(audience));
        if audiences.is_empty() { Err("the token is meant for other audiences") } else { Ok(signed) }
    });
    Ok(match verified {
        Ok(signed) => json!({"authenticated": true, "user": *signed.user, "audiences": audiences}),
        Err(why) => json!({"user": {}, "error": why}),
    })
}

fn review_rules(call: &Call, namespace: &str) -> Result<Value, ApiError> {
    if namespace.is_empty() {
        return Err(ApiError::bad_request("no namespace on request"));
    }
    let (paths, objects): (Vec<&Rule>, Vec<&Rule>) =
        rules_of(&call.state, &call.user, namespace).into_iter().partition(|rule| rule.resources.is_empty());
    Ok(json!({"resourceRules": objects, "nonResourceRules": paths, "incomplete": false}))
}

fn review_access(call: &Call, kind: &Kind, user: &User, spec: &Value) -> Result<Value, ApiError> {
    let (objects, path) = (&spec["resourceAttributes"], &spec["nonResourceAttributes"]);
    let mut errors = Vec::new();
    if objects.is_null() == path.is_null() {
        let why = "exactly one of nonResourceAttributes or resourceAttributes must be specified";
        errors.push(FieldError::invalid("spec.resourceAttributes", Value::Null, why));
    }
    if user.username.is_empty() && user.groups.is_empty() {
        errors.push(FieldError::invalid("spec.user", "", "at least one of user or group must be specified"));
    }
    let namespace = text(objects, "namespace");
    if kind.namespaced && namespace != call.route.namespace {
        errors.push(FieldError::invalid(
            "spec.resourceAttributes.namespace",
            namespace,
            "must match metadata.namespace",
        ));
    }
    if !errors.is_empty() {
        return Err(ApiError::invalid(&kind.group, &kind.kind, "", &errors));
    }

    let attempt = if objects.is_null() {
        Attempt { verb: text(path, "verb"), namespace, target: Target::Path(text(path, "path")) }
    } else {
        let [verb, group, resource, subresource, name] =
            ["verb", "group", "resource", "subresource", "name"].map(|field| text(objects, field));
        // Some clients write a subresource into `resource`, as rules do.
        let target = match subresource {
            "" => Target::objects(group, resource, name),
            _ => Target::Objects { group, resource, subresource, name },
        };
        Attempt { verb, namespace, target }
    };
    Ok(match grant_for(&call.state, user, &attempt) {
        Some(grant) => json!({"allowed": true, "reason": grant.to_string()}),
        None => json!({"allowed": user.is_master()}),
    })
}
