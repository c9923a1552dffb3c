//! Prints predicted against measured kernel times, for all the recorded launches.
//!
//! Arguments: groups or kernels to keep to, and a path ending in `.svg` for the plot.

use egpusim_sm::calibration::{Bench, Case, cases};

const GROUPS: [(&str, &str); 4] =
    [("probe", "#999999"), ("tuned", "#009e73"), ("reference", "#0072b2"), ("held-out", "#d55e00")];

struct Row {
    case: &'static Case,
    predicted_us: f64,
}

impl Row {
    /// In per cent, with `left_out_us` taken from both times.
    fn error(&self, left_out_us: f64) -> f64 {
        100.0 * (self.predicted_us - self.case.measured_us) / (self.case.measured_us - left_out_us)
    }
}

fn main() -> std::io::Result<()> {
    let (plots, names): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|argument| argument.ends_with(".svg"));
    let is_wanted = |case: &&Case| {
        let matches = |name: &String| case.group == *name || case.launch.starts_with(name);
        case.measured_us > case.overhead_us() && (names.is_empty() || names.iter().any(matches))
    };
    println!("{:9} {:46} {:>8} {:>9} {:>6}  bound", "", "µs", "measured", "predicted", "error");
    let mut rows = Vec::new();
    for case in cases().filter(is_wanted) {
        let (predicted_us, profile) = Bench::new(1 << 25).predict_us(case);
        let Case { group, launch, measured_us, .. } = case;
        let row = Row { case, predicted_us };
        let (error, bound) = (row.error(0.0), profile.bound);
        println!(
            "{group:9} {launch:46} {measured_us:8.2} {predicted_us:9.2} {error:+5.0}%  {bound}"
        );
        rows.push(row);
    }
    for (group, _) in GROUPS {
        summarise(group, &Vec::from_iter(rows.iter().filter(|row| row.case.group == group)));
    }
    plots.iter().try_for_each(|path| std::fs::write(path, plot(&rows)))
}

fn summarise(group: &str, rows: &[&Row]) {
    let count = rows.len();
    let errors = || rows.iter().map(|row| row.error(0.0).abs());
    let Some(worst) = errors().reduce(f64::max) else { return };
    let mean = errors().sum::<f64>() / count as f64;
    let net = rows.iter().map(|row| row.error(row.case.overhead_us()).abs()).sum::<f64>();
    println!(
        "{group}: {count} launches, mean error {mean:.1}%, worst {worst:.0}%; \
         without the overhead of a launch, mean {:.1}%",
        net / count as f64
    );
}

/// Both axes are logarithmic, from 3 to 1000 µs.
fn plot(rows: &[Row]) -> String {
    let along = |us: f64| 400.0 * (us / 3.0).ln() / (1000.0f64 / 3.0).ln();
    let (x, y) = (|us| (60.0 + along(us)).round(), |us| (420.0 - along(us)).round());
    let point = |measured, predicted| format!("{},{}", x(measured), y(predicted));
    let band = [(3.0, 3.0), (3.0, 3.75), (800.0, 1e3), (1e3, 1e3), (1e3, 750.0), (4.0, 3.0)]
        .map(|(measured, predicted)| point(measured, predicted))
        .join(" ");
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="490" height="470" font-family="sans-serif" font-size="13">
<rect width="490" height="470" fill="white"/>
<polygon points="{band}" fill="#eeeeee"/>
<path d="M60,20V420H460M60,420L460,20" fill="none" stroke="#555555"/>
<text x="260" y="460" text-anchor="middle">Measured on an H100 (µs); the band is ±25%</text>
<text transform="translate(18,220) rotate(-90)" text-anchor="middle">Predicted (µs)</text>
"##
    );
    for us in [3.0, 10.0, 30.0, 100.0, 300.0, 1000.0] {
        svg += &format!("<text x=\"{}\" y=\"438\" text-anchor=\"middle\">{us}</text>\n", x(us));
        svg += &format!("<text x=\"54\" y=\"{}\" text-anchor=\"end\">{us}</text>\n", y(us) + 4.0);
    }
    for (index, (group, colour)) in GROUPS.into_iter().enumerate() {
        let top = 36 + 18 * index;
        svg += &format!("<g fill=\"{colour}\">\n<text x=\"76\" y=\"{top}\">● {group}</text>\n");
        for Row { case, predicted_us } in rows.iter().filter(|row| row.case.group == group) {
            let (cx, cy, title) = (x(case.measured_us), y(*predicted_us), &case.launch);
            svg += &format!(
                "<circle cx=\"{cx}\" cy=\"{cy}\" r=\"3.5\"><title>{title}</title></circle>\n"
            );
        }
        svg += "</g>\n";
    }
    svg + "</svg>\n"
}
