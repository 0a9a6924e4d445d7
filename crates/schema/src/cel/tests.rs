use serde_json::json;

use super::*;

fn run(source: &str) -> Result<bool, String> {
    let object = json!({
        "name": "web-1", "replicas": 3, "ratio": 0.5, "surge": "25%", "x-y": 1, "namespace": "shop",
        "ports": [{"name": "http", "port": 80}, {"port": 443}], "labels": {"b": "2", "a": "1"},
    });
    let expression = Expression::compile(source, &["self", "variables.broken"])?;
    let bindings = [("self", Ok(from_json(&object))), ("variables.broken", failed("no such key: x"))];
    expression.test(&bindings, &mut Budget::default()).map_err(|why| why.to_string())
}

#[test]
fn evaluates_what_kubernetes_offers() {
    for source in [
        "self.replicas * 2 - 1 == 5 && self.ratio < 1 && -self.replicas < 0 && 7 % 4 == 3",
        "self.name.startsWith('web') && self.name.matches(r'^\\w+-\\d$') && size('é') == 1",
        "self.name.matches(self.name) && self.name.findAll('[a-z]', 2) == ['w', 'e'] && self.name.find('z') == ''",
        "type(self.surge) == string && type(self.replicas) == int && type(duration('1s')) == google.protobuf.Duration",
        "self.x__dash__y == 1 && self.__namespace__ == 'shop'",
        "self.ports.all(p, p.port > 0) && self.ports.exists_one(p, has(p.name)) && !has(self.missing)",
        "self.ports.filter(p, p.port > 80).map(p, p.port) == [443] && self.ports.map(p, has(p.name), p.name) == ['http']",
        "self.labels.map(k, k) == ['a', 'b'] && 'a' in self.labels && 3 in [1, 3] && self.labels['b'] == '2'",
        "self.labels.all(k, v, k > v) && [5, 6].transformList(i, v, i + v) == [5, 7]",
        "self.labels.transformMap(k, v, k == 'a', int(v)) == {'a': 1} && ['x'].transformMapEntry(i, v, {v: i}) == {'x': 0}",
        "self.?missing.deeper.orValue(7) == 7 && self.labels[?'a'].hasValue() && [?self.?missing].size() == 0",
        "self.?name.optMap(n, n.size()).value() == 5 && optional.none().or(optional.of(1)).value() == 1",
        "cel.bind(twice, self.replicas * 2, twice + twice == 12) && self.ports.sortBy(p, -p.port)[0].port == 443",
        "quantity('1Gi').isGreaterThan(quantity('500Mi')) && cidr('10.0.0.0/8').containsIP('10.1.2.3') && isIP('::1')",
        "url('https://example.com/a').getHost() == 'example.com' && sets.contains([1, 2], [2]) && [1, 2].sum() == 3",
        "self.name.split('-').join('+').upperAscii() == 'WEB+1' && '%s/%d'.format(['a', 1]) == 'a/1' && string(1) == '1'",
        "timestamp('2027-01-01T00:00:00Z') + duration('1h') > timestamp('2027-01-01T00:30:00Z')",
        "!format.dns1123Label().validate(self.name).hasValue() && 'a b'.replace(' ', '') == 'ab'",
        "(variables.broken || true) && !(self.missing && false) && self.ports.exists(p, p.name == 'x' || p.port == 443)",
        "!!true && --1 == 1 && 2-1 == 1 && -9223372036854775808 < 0x1F && 1u < 1.5e1 && .5 == 0.5 // a comment",
        r#"'\'\x41\101\u00e9' == "'AAé" && r'\.' == '''\\.''' && size(b'\xffé') == 3 && {'a': [1,],}.a[0] == 1"#,
        "(false ? 1 : true ? 2 : 3) == 2 && 1 + 2 * 3 == 7 && [true].map(index, index, 1) == [1]",
        "'aa'.replace('a', 'b', -1) == 'bb' && string(duration('90s')) == '90s'",
        "[0, 1].exists(n, 1 / n == 1) && has(variables.broken)",
    ] {
        assert_eq!(run(source), Ok(true), "{source}");
    }
}

#[test]
fn says_why_it_fails() {
    for (source, cause) in [
        ("self.missing == 1", "no such key: missing"),
        ("variables.broken", "no such key: x"),
        ("variables.other", "undeclared reference to 'variables'"),
        ("oldSelf == self", "undeclared reference to 'oldSelf'"),
        ("self.name.nonsense()", "undeclared reference to 'nonsense'"),
        ("self.name ==", "Syntax error"),
        ("self.name.matches('(')", "error parsing regexp"),
        ("'open", "1:6: Syntax error"),
        ("self.ports.all(1, true)", "simple name"),
        ("'%.999999999f'.format([1.0]) == ''", "invalid argument to format"),
        ("1 / 0 == 1", "division by zero"),
        ("9223372036854775807 + 1 == 0", "overflow"),
        ("self.name < 1", "no such overload"),
        ("self.name", "expected a bool"),
    ] {
        assert!(run(source).is_err_and(|why| why.contains(cause)), "{source}: {:?}", run(source));
    }
}

#[test]
fn stops_what_costs_too_much() {
    let doubling = |start: &str, step: &str| {
        format!("cel.bind(v, {start}, [v]{}).size() > 0", format!(".map(v, {step})").repeat(40))
    };
    for source in [
        "cel.bind(l, lists.range(1000), l.all(a, l.all(b, l.all(c, true)))) || true".to_owned(),
        "lists.range(4000000000).size() > 0".to_owned(),
        "lists.range(100000).distinct().size() > 0".to_owned(),
        doubling("'ab'", "v + v"),
        doubling("[1]", "v + v"),
        doubling("'abcdefghijklmnop'", "v.replace('', v)"),
        format!("cel.bind(v, [1]{}, v == v)", ".map(v, [v, v])".repeat(40)),
    ] {
        assert_eq!(run(&source), Err(Error::TooCostly.to_string()), "{source}");
    }
}

#[test]
fn refuses_deep_and_long_expressions() {
    for source in [
        "1+".repeat(4000) + "1",
        "(".repeat(500) + "1" + &")".repeat(500),
        "!".repeat(9000) + "true",
        "1".repeat(40_000),
    ] {
        assert!(run(&source).is_err_and(|why| why.starts_with("compilation failed")));
    }
    assert_eq!(run(&("[".repeat(98) + &"]".repeat(98) + " != []")), Ok(true));
    assert_eq!(run(&("true && ".repeat(2000) + "true")), Ok(true));
    assert_eq!(run(&("1+".repeat(90) + "1 == 91")), Ok(true));
}

#[test]
fn results_that_wrap_one_another_stop_nesting() {
    let wrap = Expression::compile("[[[[[[[[[[inner]]]]]]]]]]", &["inner"]).unwrap();
    let nest = |times| {
        (0..times).try_fold(Datum::Null, |inner, _| wrap.evaluate(&[("inner", Ok(inner))], &mut Budget::default()))
    };
    assert!(nest(10).is_ok());
    assert_eq!(nest(30), Err(Error::TooCostly));
}
