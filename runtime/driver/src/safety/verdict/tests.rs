use super::*;

fn cause_of(result: Result<(), Failure>) -> Option<Cause> {
    result.err().map(|failure| failure.cause)
}

fn traffic(tlps_sent: u64, tlps_replayed: u64) -> Traffic {
    let mut traffic = Traffic::default();
    traffic.add(&link::Health { tlps_sent, tlps_replayed, lanes: Some(2), ..Default::default() });
    traffic
}

#[test]
fn limits_hold_from_their_very_value() {
    assert_eq!(cause_of(check_supply(Some(74))), Some(Cause::IncompatibleDevice));
    assert_eq!([Some(75), None].map(|watts| cause_of(check_supply(watts))), [None; 2]);
    assert!(bandwidth_warning(7999).is_some_and(|warning| warning.contains("7999 Mb/s")));
    assert_eq!(bandwidth_warning(8000), None);
    let heat = [89.9, 90.0].map(|celsius| cause_of(check_temperature(celsius, &Policy::default())));
    assert_eq!(heat, [None, Some(Cause::ThermalShutdown)]);
}

#[test]
fn the_error_rate_degrades_over_the_threshold_and_fails_over_ten_times_it() {
    let policy = Policy::default();
    let grade = |replayed| {
        let traffic = traffic(1000, replayed);
        (weakness(&traffic, 2, false, &policy).is_some(), traffic.check_rate(&policy).is_err())
    };
    assert_eq!(
        [10, 11, 100, 101].map(grade),
        [(false, false), (true, false), (true, false), (true, true)]
    );
    assert_eq!(traffic(1000, 250).unstable().detail, "the link replayed 25.0% of 1000 TLPs");
}

#[test]
fn few_tlps_neither_condemn_a_link_nor_clear_it() {
    let doubtful =
        |(sent, replayed)| traffic(sent, replayed).is_doubtful(false, &Policy::default());
    assert_eq!([(499, 6), (500, 6), (100, 1), (0, 0)].map(doubtful), [true, false, false, false]);
    assert!(traffic(100, 0).is_doubtful(true, &Policy::default()));
}

#[test]
fn a_lost_completion_is_a_time_out_and_any_other_error_is_corruption() {
    let seen = |uncorrected: &[_]| {
        cause_of(check_link(&link::Health {
            link_up: true,
            uncorrected: uncorrected.into(),
            ..Default::default()
        }))
    };
    assert_eq!(seen(&[]), None);
    assert_eq!(seen(&["CmpltTO"]), Some(Cause::Timeout));
    assert_eq!(seen(&["CmpltTO", "MalfTLP"]), Some(Cause::DataCorruption));
}

#[test]
fn a_relapse_is_a_lasting_cause_that_returns_within_a_time_out() {
    let policy = Policy::default();
    let relapse = |cause, millis, policy| is_relapse(cause, Duration::from_millis(millis), policy);
    assert!(relapse(Cause::LinkUnstable, 4999, &policy));
    assert!(!relapse(Cause::LinkUnstable, 5000, &policy));
    assert!(!relapse(Cause::Timeout, 1, &policy));
    let hasty = Policy { heartbeat_timeout_ms: 10, ..policy };
    assert!(relapse(Cause::LinkUnstable, 1999, &hasty));
}

/// The second at which a GPU that is read once a second is first found at fault.
fn first_failure(reading: impl Fn(u64) -> (Option<Sensors>, bool)) -> Option<u64> {
    let mut vitals = Vitals::new(Duration::ZERO);
    (0..20).find(|&second| {
        let (sensors, submitted) = reading(second);
        vitals.check(Duration::from_secs(second), sensors, submitted, &Policy::default()).is_err()
    })
}

#[test]
fn a_hang_is_work_with_no_progress_for_the_whole_time_out() {
    let gpu = |busy, progress| Some(Sensors { busy, progress, ..Sensors::default() });
    assert_eq!(first_failure(|second| (gpu(true, second.min(3)), false)), Some(8));
    assert_eq!(first_failure(|second| (gpu(false, 0), second >= 3)), Some(8));
    assert_eq!(first_failure(|second| (gpu(true, second), true)), None);
    assert_eq!(first_failure(|_| (gpu(false, 0), false)), None);
}

#[test]
fn silence_is_borne_until_the_time_out() {
    let answers_until = |last| move |second| ((second <= last).then(Sensors::default), false);
    assert_eq!(first_failure(answers_until(2)), Some(7));
    assert_eq!(first_failure(|second| ((second % 5 == 0).then(Sensors::default), false)), None);
}
