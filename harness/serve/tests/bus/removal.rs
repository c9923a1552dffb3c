//! What a driver sees while the cable is out, and when it is back.

use egpusim_scenario::Outcome;
use egpusim_serve::control::{Control, Injection};
use egpusim_serve::daemon::Home;
use egpusim_spec::nvidia::regs::BOOT_0;

use crate::client::*;

fn pull_cable(served: &Served, gpu: u8, settings: &[&str]) -> Result<(), String> {
    let settings = settings.iter().map(ToString::to_string).collect();
    Injection { gpu, kind: "link-drop".into(), settings }
        .send(&Home::at(served.home.path()).unwrap())
        .map_err(|error| error.to_string())
}

#[test]
fn while_the_cable_is_out_reads_give_all_ones_and_memory_stays_the_drivers() {
    let served = Served::start("");
    let mut client = served.connect();
    let (handle, _) = client.map(4096).unwrap();
    client.write(SYSMEM_WRITE, handle, 0, b"kept");
    assert_ne!(client.register(BOOT_0), u32::MAX);

    pull_cable(&served, 0, &[]).unwrap();
    assert_eq!(client.register(BOOT_0), u32::MAX);
    assert_eq!(client.call(CFG_READ, 0, 0, 2), Ok([0xffff, 0]));
    assert!(client.probe().unwrap_err().contains("not on the bus"));
    assert!(client.call(RESET, 0, 0, 0).is_err() && client.map(4096).is_err());
    assert_eq!(client.read(SYSMEM_READ, handle, 0, 4), b"kept");
    assert_eq!(served.finish().outcome, Outcome::Disconnected);
}

#[test]
fn a_driver_that_keeps_polling_gets_a_cold_gpu_back_at_the_same_bars() {
    let served = Served::start("[[fault]]\nkind = 'link-drop'\nat = '100 us'\nfor = '20 ms'");
    let mut client = served.connect();
    client.run_fwsec();
    assert_eq!(client.register(BOOT_0), u32::MAX);
    assert!((0..5000).any(|_| client.register(BOOT_0) != u32::MAX));
    assert!(!client.is_warm());
    assert_eq!(served.finish().outcome, Outcome::Recovered);
}

#[test]
fn a_wrong_injection_is_refused_and_one_folder_has_one_server() {
    let served = Served::start("");
    assert!(pull_cable(&served, 7, &[]).unwrap_err().contains("gpus = 1"));
    assert!(pull_cable(&served, 0, &["count=2"]).unwrap_err().contains("count"));
    assert!(Control::listen(&Home::at(served.home.path()).unwrap()).is_err());
    assert_eq!(served.finish().outcome, Outcome::Unaffected);
}
