//! CustomResourceDefinitions. Their schemas are checked by compiling them.

use std::collections::BTreeSet;

use muster_schema::{JsonPath, Schema};
use serde_json::Value;

use super::{Field, admission};
use crate::json::Read;
use crate::syntax;

pub fn definition(definition: Field) {
    let (spec, name) = (definition.at("spec"), definition.at("metadata.name"));
    let group = spec.at("group").required().is(|group| syntax::domain(group, 2));
    let expected = format!("{}.{}", spec.value.at("names.plural").text(), group.text());
    name.must(definition.is_update() || name.text() == expected, "must be spec.names.plural+\".\"+spec.group");
    spec.at("scope").required().one_of(&["Cluster", "Namespaced"]);
    names(spec.at("names").requires(&["plural", "singular", "kind", "listKind"]));
    let approval = definition.at("metadata.annotations").key("api-approved.kubernetes.io");
    if ["k8s.io", "kubernetes.io"].iter().any(|domain| format!(".{}", group.text()).ends_with(&format!(".{domain}"))) {
        approval.required().is(|text| {
            (!text.starts_with("unapproved") && !text.contains("://"))
                .then_some("must be a URL or start with \"unapproved\"")
        });
    }
    let preserves = spec.at("preserveUnknownFields");
    preserves.must(
        !preserves.is_true(),
        "cannot set to true, set x-kubernetes-preserve-unknown-fields to true in spec.versions[*].schema instead",
    );
    versions(spec);
    stored_versions(definition);

    let conversion = spec.at("conversion");
    let config = conversion.renamed("webhook.clientConfig", "webhookClientConfig");
    let reviews = conversion.renamed("webhook.conversionReviewVersions", "conversionReviewVersions");
    if conversion.at("strategy").required().one_of(&["None", "Webhook"]).text() == "Webhook" {
        config.needed().if_set(admission::client_config);
        admission::review_versions(reviews);
    } else {
        config.forbidden("should not be set when strategy is not set to Webhook");
        reviews.forbidden("should not be set when strategy is not set to Webhook");
    }
    spec.at("group").immutable();
    spec.at("names.plural").immutable();
    if definition.old.at("status.conditions").find("type", "Established")["status"] == "True" {
        spec.at("scope").immutable();
        spec.at("names.kind").immutable();
    }
}

fn names(names: Field) {
    for key in ["plural", "singular"] {
        names.at(key).optional().is(syntax::strict_label);
    }
    let [kind, list_kind] = ["kind", "listKind"].map(|key| names.at(key).optional().is(syntax::kind_name));
    list_kind.must(!kind.is_set() || kind.value != list_kind.value, "kind and listKind may not be the same");
    names.at("shortNames").each_is(syntax::strict_label);
    names.at("categories").each_is(syntax::strict_label);
}

fn versions(spec: Field) {
    let versions = spec.at("versions");
    let stored = versions.items().filter(|version| version.at("storage").is_true()).count();
    // Quoting the list would quote every schema.
    let names = versions.holding(versions.item(0).at("name"));
    names.must(stored == 1, "must have exactly one version marked as storage version");
    let distinct: BTreeSet<_> = versions.items().map(|version| version.at("name").text()).collect();
    names.must(distinct.len() == versions.len(), "must contain unique version names");
    spec.at("version").holding(versions.item(0).at("name")).optional().is(syntax::strict_label);
    for version in versions.items() {
        version.at("name").is(syntax::strict_label);
        version.at("schema.openAPIV3Schema").needed();
        version.at("deprecationWarning").if_set(|warning| {
            warning.must(version.has("deprecated"), "can only be set for deprecated versions");
            let printable = !warning.text().contains(char::is_control);
            warning
                .must(printable && (1..=256).contains(&warning.text().len()), "must be 1 to 256 printable characters");
        });
    }
    // What all versions have alike is checked once, and reported without a version.
    let each = |key, shared_name, rules: &dyn Fn(Field, Field)| {
        let alike = versions.value.list().windows(2).all(|pair| pair[0][key] == pair[1][key]);
        for version in versions.items().take(if alike { 1 } else { usize::MAX }) {
            let field = version.at(key);
            rules(if alike { spec.at(shared_name).holding(field) } else { field }, version);
        }
    };
    each("schema", "validation", &|schema, _| {
        let root = schema.at("openAPIV3Schema");
        if root.is_set() && root.value != root.old {
            root.add(Schema::custom(root.value, &root.path()).err().unwrap_or_default());
        }
    });
    each("subresources", "subresources", &|subresources, _| subresources.at("scale").if_set(scale));
    each("additionalPrinterColumns", "additionalPrinterColumns", &|columns, _| columns.items().for_each(column));
    each("selectableFields", "selectableFields", &selectable_fields);
}

fn scale(scale: Field) {
    let under = |path: Field, roots: &[&str]| {
        let fits = !path.is_set() || roots.iter().any(|root| path.text().starts_with(root));
        path.must(fits, format_args!("should be a json path under {}", roots.join(" or ")));
    };
    under(scale.at("specReplicasPath").required(), &[".spec."]);
    under(scale.at("statusReplicasPath").required(), &[".status."]);
    under(scale.at("labelSelectorPath").optional(), &[".spec.", ".status."]);
}

fn column(column: Field) {
    column.at("name").required();
    column.at("type").required().one_of(&["boolean", "date", "integer", "number", "string"]);
    column.at("format").one_of(&["byte", "date", "date-time", "double", "float", "int32", "int64", "password"]);
    let path = column.renamed("jsonPath", "JSONPath").required();
    path.is(|path| (!path.starts_with('.')).then_some("must be a simple json path starting with ."));
}

fn selectable_fields(fields: Field, version: Field) {
    for field in fields.at_most_items(8).unique("jsonPath").items() {
        let Some(path) = field.at("jsonPath").required().present() else { continue };
        let root = version.value.at("schema.openAPIV3Schema");
        let schema = path.text().split('.').skip(1).fold(root, |schema: &Value, key| {
            Some(&schema["properties"][key])
                .filter(|found| found.is_object())
                .unwrap_or(&schema["additionalProperties"])
        });
        let plain = path.text().starts_with('.')
            && !path.text().starts_with(".metadata")
            && JsonPath::parse(path.text()).is_ok();
        let scalar = matches!(schema["type"].text(), "string" | "boolean" | "integer");
        path.must(plain && scalar, "must point to a field of type string, boolean or integer outside metadata");
    }
}

pub fn stored_versions(definition: Field) {
    let (stored, versions) = (definition.at("status.storedVersions"), definition.value.at("spec.versions"));
    stored.must(!stored.is_blank(), "must have at least one stored version");
    let (listed, defined) = (stored.value.texts().collect::<BTreeSet<_>>(), versions.by_name());
    for version in versions.list().iter().filter(|version| version["storage"] == true && !stored.is_blank()) {
        stored.must(
            listed.contains(version["name"].text()),
            format_args!("must have the storage version {}", version["name"].text()),
        );
    }
    for version in stored.items() {
        version.must(defined.contains_key(version.text()), "must appear in spec.versions");
    }
}
