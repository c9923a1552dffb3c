//! The file format as its users meet it.

mod mistakes;
mod reading;
mod round_trip;

use std::path::Path;

use egpusim_scenario::{Error, Folder, Scenario};

fn parse(text: &str) -> Result<Scenario, Error> {
    Scenario::parse(text, Path::new("test.toml"), Folder::on_disk(Path::new("")))
}
