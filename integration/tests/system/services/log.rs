//! The servers' log of requests.

use softib_integration::run;

const ONE_CONNECTION: &str = "dapltest -T S -n 20000 -D softib & softib wait 20000
    softib exec host2 -- dapltest -T Q -s host1 -n 20000 -D softib; wait $!";

#[test]
fn one_trace_follows_a_dat_connect_through_the_servers() {
    let output = run("", ["sh", "-ec", ONE_CONNECTION]).env("SOFTIB_LOG", "debug").succeeds();
    let requests = output.stderr.lines().filter_map(|line| line.split_once("request{trace="));
    let requests: Vec<_> = requests.filter_map(|(_, rest)| rest.split_once(' ')).collect();
    let is_connect =
        |rest: &str| rest.starts_with(r#"to="dapl" host=1 pid="#) && rest.contains("}: Connect(");
    let connect = requests.iter().position(|(_, rest)| is_connect(rest)).expect("it is logged");
    let trace = requests[connect].0;

    assert!(requests[..connect].iter().all(|(other, _)| *other != trace), "{output}");
    for hop in [r#"to="cm" from="dapl""#, r#"to="mad" from="cm""#, r#"to="hca" from="#] {
        let is_hop = |(other, rest): &(&str, &str)| *other == trace && rest.starts_with(hop);
        assert!(requests.iter().any(is_hop), "no request {hop} has the trace {trace}: {output}");
    }
}
