//! The Prometheus check. The planner puts a question in the status, and whoever can do I/O answers it in an annotation.

use muster_model::Object;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::checks::Verdict;
use crate::policy::{Policy, Query};

const ANSWER_ANNOTATION: &str = "muster.dev/prometheus-answer";
const LONGEST_PROBLEM: usize = 300;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Question {
    pub asked_at_micros: i64,
    pub query: String,
}

/// The least and the greatest value, or why there are none.
pub type Reading = Result<(f64, f64), String>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    asked_at_micros: i64,
    reading: Reading,
}

impl Question {
    pub fn unanswered(policy: &Object) -> Option<&Self> {
        Policy::of(policy).status.question.as_ref().filter(|question| question.reading(policy).is_none())
    }

    /// A merge patch for the policy.
    pub fn answer(&self, reading: Reading) -> Value {
        let reading = reading.map_err(|problem| problem.chars().take(LONGEST_PROBLEM).collect());
        let answer = json!(Answer { asked_at_micros: self.asked_at_micros, reading });
        json!({"metadata": {"annotations": {ANSWER_ANNOTATION: answer.to_string()}}})
    }

    pub(crate) fn reading(&self, policy: &Object) -> Option<Reading> {
        last_answer(policy).filter(|answer| answer.asked_at_micros == self.asked_at_micros).map(|answer| answer.reading)
    }
}

fn last_answer(policy: &Object) -> Option<Answer> {
    serde_json::from_str(policy.meta.annotations.get(ANSWER_ANNOTATION)?).ok()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    status: String,
    error: Option<String>,
    data: Option<Data>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    result_type: String,
    result: Box<RawValue>,
}

/// A time and a value.
type Sample = (IgnoredAny, String);

#[derive(Deserialize)]
struct Series {
    value: Option<Sample>,
}

/// Reads the body of a reply to an instant query.
pub fn read(body: &[u8]) -> Reading {
    const NO_RESULT: &str = "the reply is not a query result";
    let reply: Reply =
        serde_json::from_slice(body).map_err(|why| if why.is_data() { NO_RESULT } else { "the reply is not JSON" })?;
    let Some(Data { result_type, result }) = reply.data.filter(|_| reply.status == "success") else {
        return Err(reply.error.unwrap_or_else(|| NO_RESULT.into()));
    };
    let series: Result<Vec<Series>, _> = match result_type.as_str() {
        "scalar" => serde_json::from_str(result.get()).map(|value| vec![Series { value }]),
        "vector" => serde_json::from_str(result.get()),
        _ => return Err("the query must give a scalar or an instant vector".into()),
    };
    let values = series.map_err(|_| NO_RESULT)?.into_iter().filter_map(|one| one.value?.1.parse::<f64>().ok());
    // JSON has no infinity.
    let values = values.filter(|value| !value.is_nan()).map(|value| value.clamp(-1e300, 1e300));
    let bounds = values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    bounds.ok_or_else(|| "the query gave no value".into())
}

pub(crate) fn judge(query: &Query, question: Option<&Question>, policy: &Object) -> Verdict {
    let Some(Ok((least, greatest))) = question.and_then(|question| question.reading(policy)) else {
        // The last problem stands while the next answer is on its way, so that the message holds still.
        let problem = last_answer(policy).and_then(|answer| answer.reading.err());
        return Verdict::NoData(format!("Prometheus{}", problem.map(|why| format!(" ({why})")).unwrap_or_default()));
    };
    match (query.above.filter(|limit| greatest > *limit), query.below.filter(|limit| least < *limit)) {
        (Some(limit), _) => Verdict::Fail(format!("the Prometheus query gave {greatest:?}, above {limit}")),
        (_, Some(limit)) => Verdict::Fail(format!("the Prometheus query gave {least:?}, below {limit}")),
        _ => Verdict::Pass,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_are_data() {
        let reply = |kind: &str, result: Value| {
            read(json!({"status": "success", "data": {"resultType": kind, "result": result}}).to_string().as_bytes())
        };
        let vector = |values: &[&str]| reply("vector", values.iter().map(|it| json!({"value": [1, it]})).collect());
        assert_eq!(vector(&["0.5", "NaN", "-2"]), Ok((-2.0, 0.5)));
        assert_eq!(vector(&["+Inf"]), Ok((1e300, 1e300)));
        assert_eq!(reply("scalar", json!([1, "3"])), Ok((3.0, 3.0)));
        assert_eq!(read(br#"{"status":"error","error":"parse error"}"#), Err("parse error".into()));
        assert!(read(br#"{"$serde_json::private::RawValue": "{\"error\": \"inner\"}"}"#) != Err("inner".into()));
        for nothing in [vector(&[]), vector(&["NaN"]), reply("matrix", json!([])), read(b"<html>"), read(b"[]")] {
            assert!(nothing.is_err());
        }
    }
}
