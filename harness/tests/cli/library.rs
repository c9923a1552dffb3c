use egpusim::{Outcome, Scenario};

use crate::{Desk, QUICK};

#[test]
fn a_users_test_gets_the_same_run_as_the_program() {
    let desk = Desk::new();
    desk.write("s.toml", format!("{QUICK}[[fault]]\nkind = 'gpu-hang'\non = 'download'"));
    let report = Scenario::load(desk.path("s.toml")).unwrap().with_seed(5).run();
    report.assert_passed();
    assert_eq!((report.outcome(), report.error().unwrap()), (Outcome::Recovered, "timeout".into()));
    assert_eq!((report.counter("soft_resets"), report.counter("nonsense")), (Some(1), None));

    let line = desk.egpusim(&["run", "s.toml", "--json", "--seed", "5"]).json().remove(0);
    assert_eq!(line["digest"], report.digest());
}

#[test]
#[should_panic(expected = "expected the outcome refused, but it is unaffected")]
fn a_failed_scenario_fails_the_users_test_with_its_story() {
    let scenario: Scenario = format!("{QUICK}[expect]\noutcome = 'refused'").parse().unwrap();
    scenario.run().assert_passed();
}
