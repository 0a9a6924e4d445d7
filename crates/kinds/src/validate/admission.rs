//! Webhook configurations, admission policies and their bindings.

use std::collections::BTreeSet;

use muster_schema::cel::{Expression, POLICY_NAMES, WEBHOOK_NAMES};

use super::{Field, meta};
use crate::json::Read;
use crate::syntax;

/// Each is compiled against all those before it.
const MOST_VARIABLES: usize = 1000;

pub fn webhooks(configuration: Field) {
    for webhook in configuration.at("webhooks").unique("name").items() {
        webhook.at("name").required().is(|name| syntax::domain(name, 3));
        webhook.at("rules").items().for_each(rule);
        matching(webhook);
        webhook.at("failurePolicy").one_of(&["Fail", "Ignore"]);
        webhook.at("sideEffects").needed().one_of(&["None", "NoneOnDryRun"]);
        webhook.at("timeoutSeconds").between(1, 30);
        webhook.at("reinvocationPolicy").one_of(&["IfNeeded", "Never"]);
        review_versions(webhook.at("admissionReviewVersions"));
        client_config(webhook.at("clientConfig"));
        match_conditions(webhook.at("matchConditions"), WEBHOOK_NAMES);
    }
}

pub fn review_versions(versions: Field) {
    versions.required().each_is(syntax::strict_label).unique("");
    let known = versions.is_blank() || versions.value.lists("v1") || versions.value.lists("v1beta1");
    versions.must(known, "must include at least one of v1, v1beta1");
}

pub fn client_config(config: Field) {
    if config.has("url") == config.has("service") {
        return config.missing("exactly one of url or service is required");
    }
    config.at("url").is(|url| {
        let Some(rest) = url.strip_prefix("https://") else { return Some("'https' is the only allowed URL scheme") };
        let host = rest.split('/').next().unwrap_or_default();
        let plain = !host.is_empty() && !host.contains(['@', ' ']) && !rest.contains(['?', '#']);
        (!plain).then_some("must be https://host[/path], without a user, query or fragment")
    });
    let Some(service) = config.at("service").present() else { return };
    // Kubernetes reports each of these two at the other's path.
    for (key, path) in [("name", "namespace"), ("namespace", "name")] {
        if service.value[key].is_blank() {
            service.at(path).missing(format_args!("service {key} is required"));
        }
    }
    service.at("port").port();
    service.at("path").optional().is(syntax::absolute_path).is(|path| {
        let inner = path.strip_prefix('/').unwrap_or(path);
        inner.split_terminator('/').find_map(syntax::subdomain)
    });
}

fn matching(matcher: Field) {
    matcher.at("matchPolicy").one_of(&["Equivalent", "Exact"]);
    meta::selector(matcher.at("namespaceSelector"));
    meta::selector(matcher.at("objectSelector"));
}

fn rule(rule: Field) {
    for list in ["operations", "apiGroups", "apiVersions"].map(|key| rule.at(key).required()) {
        list.must(list.len() < 2 || !list.value.lists("*"), "if '*' is present, must not specify other values");
    }
    rule.at("operations").each_one_of(&["*", "CONNECT", "CREATE", "DELETE", "UPDATE"]);
    rule.at("apiVersions").items().for_each(|version| _ = version.required());
    rule.at("scope").one_of(&["*", "Cluster", "Namespaced"]);
    rule.at("resourceNames").each_is(syntax::path_segment).unique("");

    let (resources, mut seen) = (rule.at("resources").required(), BTreeSet::new());
    for resource in resources.items() {
        if let Some((parent, part)) = resource.required().text().split_once('/') {
            let covered = seen.contains(&(parent, "*")) || seen.contains(&("*", part));
            resource.must(!covered, "is covered by a wildcard before it");
            seen.insert((parent, part));
        }
    }
    resources.must(
        resources.len() < 2 || !resources.value.lists("*/*"),
        "if '*/*' is present, must not specify other resources",
    );
    let plain = resources.value.texts().filter(|resource| !resource.is_empty() && !resource.contains('/')).last();
    let shadowed = resources.value.lists("*") && plain != Some("*");
    resources.must(!shadowed, "if '*' is present, must not specify other resources without subresources");
}

fn expression(source: Field, names: &[&str]) {
    if !source.is_blank()
        && let Err(why) = Expression::compile(source.text(), names)
    {
        source.invalid(why);
    }
}

fn match_conditions(conditions: Field, names: &[&str]) {
    for condition in conditions.at_most_items(64).unique("name").items() {
        condition.at("name").required().is(syntax::qualified);
        expression(condition.at("expression").required(), names);
    }
}

fn match_resources(matcher: Field) {
    matching(matcher);
    matcher.at("resourceRules").items().chain(matcher.at("excludeResourceRules").items()).for_each(rule);
}

pub fn policy(policy: Field) {
    let spec = policy.at("spec");
    spec.at("failurePolicy").one_of(&["Fail", "Ignore"]);
    spec.at("paramKind").if_set(|parameters| {
        parameters.at("apiVersion").required().is(|text| match text.split_once('/') {
            Some((group, version)) => syntax::subdomain(group).or(syntax::strict_label(version)),
            None => syntax::strict_label(text),
        });
        parameters.at("kind").required().is(syntax::kind_name);
    });
    match_resources(spec.at("matchConstraints").needed().requires(&["resourceRules"]));
    let variables = spec.at("variables").at_most_items(MOST_VARIABLES).items().take(MOST_VARIABLES);
    let variables: Vec<_> = variables.map(|it| (it, format!("variables.{}", it.at("name").text()))).collect();
    let mut names = [WEBHOOK_NAMES, POLICY_NAMES].concat();
    match_conditions(spec.at("matchConditions"), &names);
    for (variable, name) in &variables {
        expression(variable.at("expression"), &names);
        names.push(name);
        variable.requires(&["expression"]).at("name").required().is(syntax::identifier);
    }
    if !spec.has("validations") && !spec.has("auditAnnotations") {
        for key in ["validations", "auditAnnotations"] {
            spec.at(key).missing("validations or auditAnnotations must contain at least one item");
        }
    }
    for validation in spec.at("validations").items() {
        expression(validation.at("expression").required(), &names);
        expression(validation.at("messageExpression"), &names);
        let message = validation.at("message");
        message.must(!message.text().trim().contains('\n'), "message must not contain line breaks");
        validation.at("reason").one_of(&["Forbidden", "Invalid", "RequestEntityTooLarge", "Unauthorized"]);
    }
    for annotation in spec.at("auditAnnotations").at_most_items(20).unique("key").items() {
        let key = annotation.at("key");
        key.check_text(&format!("{}/{}", policy.value.at("metadata.name").text(), key.text()), syntax::qualified);
        annotation.at("valueExpression").required().at_most_bytes(5 * 1024);
    }
}

pub fn binding(binding: Field) {
    let spec = binding.at("spec");
    spec.at("policyName").required().is(syntax::subdomain);
    match_resources(spec.at("matchResources"));
    let actions = spec.at("validationActions").required().each_one_of(&["Audit", "Deny", "Warn"]).unique("");
    actions.must(!actions.value.lists("Deny") || !actions.value.lists("Warn"), "must not contain both Deny and Warn");
    let Some(parameters) = spec.at("paramRef").present() else { return };
    let (name, selector) = (parameters.at("name").is(syntax::path_segment), parameters.at("selector"));
    meta::selector(selector);
    match (name.is_set(), selector.is_set()) {
        (true, true) => {
            [name, selector].iter().for_each(|field| field.refuse("name and selector are mutually exclusive"))
        }
        (false, false) => parameters.missing("one of name or selector must be specified"),
        _ => {}
    }
    parameters.at("parameterNotFoundAction").required().one_of(&["Deny", "Allow"]);
}
