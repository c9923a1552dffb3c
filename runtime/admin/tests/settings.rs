//! The settings file.

use std::fs;

use egpusim_admin::log::Level;
use egpusim_admin::{BadFile, Settings};
use egpusim_driver::Policy;
use tempfile::TempDir;

fn load(text: &str) -> Result<Settings, BadFile> {
    let home = TempDir::new().unwrap();
    fs::write(home.path().join("settings.toml"), text).unwrap();
    Settings::load(home.path())
}

#[test]
fn settings_come_back_as_they_were_saved() {
    let (home, mut settings) = (TempDir::new().unwrap(), Settings::default());
    assert_eq!(Settings::load(home.path()).unwrap(), settings);
    for (key, value) in [("auto_recovery", "0"), ("log_level", "DEBUG"), ("power_watts", "200")] {
        settings.set(key, value).unwrap();
    }
    settings.save(home.path()).unwrap();
    assert_eq!(Settings::load(home.path()).unwrap(), settings);
    assert!(!settings.policy(Policy::default()).enable_auto_recovery);
    assert_eq!(settings.limits().power_milliwatts, Some(200_000));
}

#[test]
fn a_file_from_another_editor_reads_like_a_clean_one() {
    let settings = load("\u{feff}data_integrity = 0\r\nlog_level = 'Warning' # quiet\r\n").unwrap();
    assert_eq!((settings.data_integrity, settings.log_level), (Some(false), Level::Warn));
}

#[test]
fn a_bad_file_is_refused_with_its_name_and_the_cause() {
    for (text, cause) in [
        ("version = 2", "its version is 2"),
        ("thermal_limit = 900", "from 1 to 150, not `900`"),
        ("colour = 1", "`colour` is not a setting"),
        ("max_retries =", "line 1"),
    ] {
        let why = load(text).unwrap_err().to_string();
        assert!(why.contains("settings.toml") && why.contains(cause), "{why}");
    }
}
