use super::*;

fn containers(object: &Value) -> &Value {
    let holders = ["spec.template", "spec.jobTemplate.spec.template", "template"].map(|path| object.at(path));
    holders.into_iter().find(|template| template.is_object()).unwrap_or(object).at("spec.containers")
}

const CONTAINERS: Spec = computed("Containers", |object| each(containers(object), "name").into()).wide();
const IMAGES: Spec = computed("Images", |object| each(containers(object), "image").into()).wide();
const SELECTOR: Spec = computed("Selector", |object| match object["kind"].text() {
    "ReplicationController" => labels(object.at("spec.selector")),
    "CronJob" => selector(object.at("spec.jobTemplate.spec.selector")),
    _ => selector(object.at("spec.selector")),
})
.wide();
const READY: Spec = computed("Ready", |object| {
    format!("{}/{}", object.at("status.readyReplicas").int(), object.at("spec.replicas").int()).into()
});

pub const POD_TEMPLATE: &[Spec] = &[
    NAME,
    Spec { wide: false, ..CONTAINERS },
    Spec { wide: false, ..IMAGES },
    computed("Pod Labels", |holder| labels(holder.at("template.metadata.labels"))),
];

pub const REPLICA_SET: &[Spec] = &[
    NAME,
    number("Desired", "spec.replicas"),
    number("Current", "status.replicas"),
    number("Ready", "status.readyReplicas"),
    AGE,
    CONTAINERS,
    IMAGES,
    SELECTOR,
];

pub const DEPLOYMENT: &[Spec] = &[
    NAME,
    READY,
    number("Up-to-date", "status.updatedReplicas"),
    number("Available", "status.availableReplicas"),
    AGE,
    CONTAINERS,
    IMAGES,
    SELECTOR,
];

pub const STATEFUL_SET: &[Spec] = &[NAME, READY, AGE, CONTAINERS, IMAGES];

pub const DAEMON_SET: &[Spec] = &[
    NAME,
    number("Desired", "status.desiredNumberScheduled"),
    number("Current", "status.currentNumberScheduled"),
    number("Ready", "status.numberReady"),
    number("Up-to-date", "status.updatedNumberScheduled"),
    number("Available", "status.numberAvailable"),
    computed("Node Selector", |set| labels(set.at("spec.template.spec.nodeSelector"))),
    AGE,
    CONTAINERS,
    IMAGES,
    SELECTOR,
];

pub const REVISION: &[Spec] = &[
    NAME,
    computed("Controller", |revision| {
        let owners = revision.at("metadata.ownerReferences").list();
        let Some(owner) = owners.iter().find(|owner| owner["controller"] == true) else { return NONE.into() };
        let group = owner["apiVersion"].text().split_once('/').map(|(group, _)| format!(".{group}"));
        format!("{}{}/{}", owner["kind"].text().to_lowercase(), group.unwrap_or_default(), owner["name"].text()).into()
    }),
    number("Revision", "revision"),
    AGE,
];

pub const JOB: &[Spec] = &[
    NAME,
    computed("Status", |job| {
        let first = |conditions: &[&'static str]| conditions.iter().copied().find(|name| is_true(job, name));
        let ended = first(&["Complete", "Failed"]).or(is_deleting(job).then_some("Terminating"));
        ended.or(first(&["Suspended", "FailureTarget", "SuccessCriteriaMet"])).unwrap_or("Running").into()
    }),
    computed("Completions", |job| {
        let done = job.at("status.succeeded").int();
        match (job.at("spec.completions").as_i64(), job.at("spec.parallelism").int()) {
            (None, parallelism @ 2..) => format!("{done}/1 of {parallelism}").into(),
            (completions, _) => format!("{done}/{}", completions.unwrap_or(1)).into(),
        }
    }),
    timed("Duration", |job, now| match job.at("status.startTime") {
        Value::Null => String::new(),
        start => age(start, time(job.at("status.completionTime")).unwrap_or(now)),
    }),
    AGE,
    CONTAINERS,
    IMAGES,
    SELECTOR,
];

pub const CRON_JOB: &[Spec] = &[
    NAME,
    text("Schedule", "spec.schedule", ""),
    text("Timezone", "spec.timeZone", NONE),
    computed("Suspend", |cron_job| if cron_job.at("spec.suspend") == true { "True" } else { "False" }.into())
        .typed("boolean"),
    count("Active", "status.active"),
    timed("Last Schedule", |cron_job, now| match cron_job.at("status.lastScheduleTime") {
        Value::Null => NONE.to_owned(),
        last => age(last, now),
    }),
    AGE,
    CONTAINERS,
    IMAGES,
    SELECTOR,
];

pub const BUDGET: &[Spec] = &[
    NAME,
    text("Min Available", "spec.minAvailable", "N/A"),
    text("Max Unavailable", "spec.maxUnavailable", "N/A"),
    number("Allowed Disruptions", "status.disruptionsAllowed"),
    AGE,
];

pub const AUTOSCALER: &[Spec] = &[
    NAME,
    computed("Reference", |autoscaler| {
        let target = autoscaler.at("spec.scaleTargetRef");
        format!("{}/{}", target["kind"].text(), target["name"].text()).into()
    }),
    computed("Targets", |autoscaler| {
        let metrics = autoscaler.at("spec.metrics").list().iter().enumerate();
        let all: Vec<_> =
            metrics.map(|(i, metric)| target(metric, &autoscaler.at("status.currentMetrics")[i])).collect();
        or(abridged(&all, 2, ", "), NONE)
    }),
    text("MinPods", "spec.minReplicas", UNSET),
    number("MaxPods", "spec.maxReplicas"),
    number("Replicas", "status.currentReplicas"),
    AGE,
];

/// Such as `cpu: 12%/80%`.
fn target(metric: &Value, status: &Value) -> String {
    let Some((source, spec)) = metric.entries().find(|(key, _)| *key != "type") else { return "<unknown type>".into() };
    let averaged = !spec.at("target.averageValue").is_null();
    let (measure, unit) = match source {
        _ if averaged => ("averageValue", ""),
        "resource" | "containerResource" => ("averageUtilization", "%"),
        _ => ("value", ""),
    };
    let show = |amount: &Value, absent: &str| if amount.is_null() { absent.to_owned() } else { plain(amount) + unit };
    let name = spec["name"].as_str().map(|name| format!("{name}: ")).unwrap_or_default();
    let note = if averaged && matches!(source, "object" | "external") { " (avg)" } else { "" };
    let current = show(&status[source]["current"][measure], "<unknown>");
    format!("{name}{current}/{}{note}", show(&spec["target"][measure], "<auto>"))
}
