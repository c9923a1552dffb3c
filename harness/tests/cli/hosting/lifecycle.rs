//! `up`, `down` and `inject`.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::{fs, thread};

use egpusim_driver::{Cause, State};
use egpusim_serve::daemon::Home;

use super::{Site, eventually, signal, until};
use crate::assert_in_order;

#[test]
fn a_machine_in_a_folder_with_a_long_name_is_private_and_stays_until_it_is_stopped() {
    let site = Site::empty(&"a long name ".repeat(15));
    assert_in_order(
        &site.succeed(&["up", "--link", "tb3"]),
        &["is up", "4090", "Thunderbolt 3", "connected"],
    );
    let mode = |name| fs::metadata(site.home.join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(""), mode("machine.sock")], [0o700, 0o600]);
    assert_in_order(&site.succeed(&["up"]), &["already up", "Thunderbolt 3"]);
    site.egpusim(&["up", "--link", "tb5"]).assert_refused(&["already up", "egpusim down"]);
    assert_in_order(&site.succeed(&["down"]), &["is down"]);
    assert_in_order(&site.succeed(&["down"]), &["no machine was up"]);
    site.egpusim(&["inject", "link-drop"]).assert_refused(&["no machine is running", "egpusim up"]);
}

#[test]
fn of_several_that_race_to_start_one_does_and_all_find_it_ready() {
    let site = Site::empty("home");
    let said = thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| site.succeed(&["up"]))).map(|up| up.join().unwrap())
    });
    assert!(said.iter().all(|text| text.contains("connected")));
    assert_eq!(said.iter().filter(|text| !text.contains("already")).count(), 1);
}

#[test]
fn a_killed_machine_fails_its_clients_and_its_socket_blocks_nothing() {
    let site = Site::up(&[]);
    let (machine, gpu) = site.attach();
    let context = machine.block_on(machine.runtime().create_context(0)).unwrap();
    signal("KILL", site.pid());
    let status = until(&machine, &gpu, |status| !status.state.is_usable());
    assert_eq!((status.state, machine.is_alive()), (State::Disconnected, false));
    let error = machine.block_on(context.allocate(4)).unwrap_err();
    assert_eq!(error.cause, Some(Cause::UnexpectedDisconnect));
    assert!(site.home.join("machine.sock").exists());
    assert!(!site.succeed(&["up"]).contains("already"));
}

#[test]
fn a_machine_that_dies_as_it_takes_a_caller_counts_as_absent() {
    let site = Site::empty("home");
    std::fs::create_dir_all(&site.home).unwrap();
    let socket = std::os::unix::net::UnixListener::bind(site.home.join("machine.sock")).unwrap();
    let dying = std::thread::spawn(move || drop(socket.accept()));
    assert!(!site.succeed(&["up"]).contains("already"));
    dying.join().unwrap();
}

#[test]
fn down_stops_a_machine_in_the_foreground_even_if_that_is_suspended() {
    let site = Site::empty("home");
    let mut up = site.command(&["up", "--foreground"]).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(up.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert_in_order(&line, &["is up"]);
    signal("STOP", up.id());
    site.succeed(&["down"]);
    assert!(up.wait().unwrap().success() && !site.home.join("machine.sock").exists());
}

#[test]
fn an_injected_fault_is_checked_felt_and_logged() {
    let site = Site::up(&["--link", "oculink"]);
    site.egpusim(&["inject", "link-drop", "--gpu", "3"]).assert_refused(&["gpu"]);
    site.egpusim(&["inject", "control-timeout"]).assert_refused(&["control-timeout"]);
    site.succeed(&["inject", "link-drop", "--for", "100ms"]);
    eventually("the GPU is back", || site.log().matches("state connected").count() == 2);
    assert_in_order(
        &site.log(),
        &["link-drop for 100", "unexpected-disconnect", "recovering", "connected"],
    );
}

#[test]
fn stored_settings_hold_unless_an_option_overrides_them_and_broken_ones_are_named() {
    let site = Site::empty("home");
    site.desk.write("home/settings.toml", "thermal_limit = 'hot'");
    site.egpusim(&["up"]).assert_refused(&["settings.toml", "thermal_limit"]);
    site.desk.write("home/settings.toml", "thermal_limit = 80\nmax_retries = 7\nfan_percent = 55");
    site.succeed(&["up", "--policy", "max_retry_count=1"]);
    let (machine, gpu) = site.attach();
    assert_eq!((gpu.policy().thermal_limit, gpu.policy().max_retry_count), (80, 1));
    assert_eq!(machine.block_on(gpu.card().unwrap().sensors()).unwrap().fan_percent, 55);
}

#[test]
fn a_machine_of_another_release_is_named() {
    let site = Site::empty("home");
    fs::create_dir(&site.home).unwrap();
    let socket = Home::at(&site.home).unwrap().listen("machine.sock").unwrap();
    socket.listener.set_nonblocking(false).unwrap();
    let other = thread::spawn(move || {
        let (mut stream, _) = socket.listener.accept().unwrap();
        stream.write_all(b"\x0d\0\0\0egpusim 9.9.9").unwrap();
        _ = stream.read_to_end(&mut Vec::new());
    });
    site.egpusim(&["exec", "--attach", "true"]).assert_refused(&["egpusim 9.9.9", "egpusim down"]);
    other.join().unwrap();
}
