//! Prints the simulated figures of docs/links.md, and draws its plot into the file named.

use std::error::Error;

use egpusim_benches::{Copier, Direction, machine};
use egpusim_machine::LinkPreset;
use plotters::prelude::*;
use strum::VariantArray;

const DIRECTIONS: [Direction; 2] = [Direction::Upload, Direction::Download];
const LARGE: usize = 64 << 20;

fn main() -> Result<(), Box<dyn Error>> {
    println!("GB/s of a pinned 64 MiB copy, up and down; then with the integrity check");
    for &link in LinkPreset::VARIANTS {
        let [plain, checked] = [false, true].map(|checks| {
            let copier = Copier::new(machine(link), checks, LARGE);
            DIRECTIONS.map(|direction| rate(&copier, direction, LARGE))
        });
        println!("{link:9} {plain:6.2?} {checked:6.2?}");
    }
    for link in [LinkPreset::Tb4, LinkPreset::Pcie5x16] {
        println!("\nµs of a pinned copy on {link}, up and down; then with the integrity check");
        let copiers = [false, true].map(|checks| Copier::new(machine(link), checks, LARGE));
        for bytes in [4, 4 << 10, 64 << 10, 1 << 20, LARGE] {
            let [plain, checked] = copiers
                .each_ref()
                .map(|copier| DIRECTIONS.map(|direction| seconds(copier, direction, bytes) * 1e6));
            println!("{bytes:9} {plain:8.2?} {checked:8.2?}");
        }
    }
    std::env::args_os().nth(1).map_or(Ok(()), |path| plot(path.as_ref()))
}

/// After one copy to warm up, as the real measurements were taken.
fn seconds(copier: &Copier, direction: Direction, bytes: usize) -> f64 {
    copier.copy(direction, bytes);
    copier.copy(direction, bytes).as_secs_f64()
}

fn rate(copier: &Copier, direction: Direction, bytes: usize) -> f64 {
    bytes as f64 / seconds(copier, direction, bytes) / 1e9
}

fn plot(path: &std::path::Path) -> Result<(), Box<dyn Error>> {
    let page = SVGBackend::new(path, (960, 440)).into_drawing_area();
    page.fill(&WHITE)?;
    for (area, direction) in page.split_evenly((1, 2)).iter().zip(DIRECTIONS) {
        let mut chart = ChartBuilder::on(area)
            .caption(format!("{direction:?}"), ("sans-serif", 20))
            .margin(20)
            .x_label_area_size(40)
            .y_label_area_size(50)
            .build_cartesian_2d(10..26_u32, (0.1..100.0).log_scale())?;
        chart
            .configure_mesh()
            .x_labels(5)
            .x_label_formatter(&|&bits| match bits {
                ..20 => format!("{} KiB", 1 << (bits - 10)),
                _ => format!("{} MiB", 1 << (bits - 20)),
            })
            .y_label_formatter(&|rate| format!("{rate}"))
            .light_line_style(TRANSPARENT)
            .x_desc("size of a pinned copy")
            .y_desc("GB/s")
            .draw()?;
        for (index, &link) in LinkPreset::VARIANTS.iter().enumerate().rev() {
            let copier = Copier::new(machine(link), false, LARGE);
            let points = (10..=26).map(|bits| (bits, rate(&copier, direction, 1 << bits)));
            let style = HSLColor(index as f64 / 7.0, 0.7, 0.4).stroke_width(2);
            let line = chart.draw_series(LineSeries::new(points, style))?;
            line.label(link.to_string())
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).draw()?;
    }
    Ok(page.present()?)
}
