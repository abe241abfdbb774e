use softib_integration::{Fabric, Signal, is_alive, signal, wait_for, wait_until};

#[test]
fn every_service_is_replaced_when_it_is_killed() {
    let fabric = Fabric::start("");
    for before in fabric.services() {
        fabric.kill(&before.name);
        assert_eq!(fabric.service(&before.name).restarts, 1);
    }
    fabric.explanation("service-restarted").mentions("the hca server died").mentions("SIGKILL");
}

#[test]
fn restart_returns_once_the_replacement_is_ready() {
    let fabric = Fabric::start("");
    let before = fabric.service("hca");
    fabric.softib("restart hca").succeeds();
    let after = fabric.service("hca");
    assert_eq!((after.restarts, &*after.state), (1, "ready"));
    assert!(!is_alive(before.pid.unwrap()));
    fabric.softib("restart hcb").fails().says("no service `hcb`; the services are hca");
}

#[test]
fn kills_never_make_the_supervisor_give_up() {
    let fabric = Fabric::start("");
    let killer = fabric.keep_killing(&["hca"]);
    killer.wait_for_kills(10);
    assert_eq!(killer.stop(), fabric.service("hca").restarts);
}

#[test]
fn a_stopped_server_is_replaced() {
    let fabric = Fabric::start("");
    signal(fabric.service("hca").pid.unwrap(), Signal::STOP);
    fabric.explanation("service-restarted").mentions("the hca server was stopped");
    wait_until("the replacement", || fabric.service("hca").state == "ready");
}

#[test]
fn a_server_that_keeps_crashing_is_given_up() {
    let fabric = Fabric::start("");
    let mut last = None;
    while let Some(pid) =
        wait_for("the next process", || Some(fabric.service("hca").pid).filter(|&it| it != last))
    {
        // Unlike an abort, this leaves no core file.
        signal(pid, Signal::ALARM);
        last = Some(pid);
    }
    assert_eq!(fabric.service("hca").state, "failed");
    fabric.explanation("service-failed").mentions("the hca server").mentions("keeps dying");
    fabric.softib("restart hca").fails().says("keeps dying");
    fabric.softib("ls").fails().says("hca");
    fabric.exec("host1", "ibv_devinfo").fails();
}

#[test]
fn a_stock_pingpong_checks_its_data_while_the_servers_are_killed() {
    let fabric = Fabric::start("");
    let killer = fabric.keep_killing_all();
    for options in ["", "-e"] {
        let (pingpong, before) =
            (format!("ibv_rc_pingpong -c -s 20000 -n 300 {options}"), killer.kills());
        while killer.kills() < before + 20 {
            let server = fabric.exec("host1", &*pingpong).spawn();
            fabric.wait_for_listener("18515");
            let client = fabric.exec("host2", format!("{pingpong} host1")).succeeds();
            for output in [client, server.succeeds()] {
                assert!(!output.prints("300 iters in").stdout.contains("invalid data"), "{output}");
            }
        }
    }
    killer.stop();
}
