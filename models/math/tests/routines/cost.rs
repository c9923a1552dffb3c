//! The time of library calls, against a real H100's.

use std::collections::BTreeMap;

use egpusim_math::{Gradient, Product, Rates, Shape, Unit, Work};

const CORE_MHZ: f64 = 1980.0;
const H100: Rates = Rates {
    sms: 132.0,
    lanes: [128.0, 128.0, 1024.0, 2048.0],
    l2_bytes: 3400.0,
    dram_bytes: 1473.0,
};

/// A call of calls.txt: its shape, its multiply-adds and the elements of its operands.
fn describe(name: &str, element_bytes: f64, sizes: &[f64]) -> Option<(Shape, f64, f64)> {
    let product = |mnk, batches| Product { mnk, batches, element_bytes };
    Some(match (name, sizes) {
        ("gemm" | "linear", &[m, n, k, batches]) => {
            let shape = if name == "gemm" { Shape::Product } else { Shape::FusedProduct };
            let shape = shape(product([m, n, k], batches));
            (shape, m * n * k * batches, (m * n + m * k + n * k) * batches)
        }
        (_, &[images, channels, side, outputs, width, stride, _]) => {
            let (pixels, taps) = (images * (side / stride).ceil().powi(2), width * width);
            let gradient = match name {
                "conv-data" => Some(Gradient::Data),
                "conv-filter" => Some(Gradient::Filter),
                _ => None,
            };
            let depth = channels * taps;
            let shape = Shape::Convolution {
                product: product([pixels, outputs, depth], 1.0),
                taps,
                gradient,
            };
            (
                shape,
                pixels * outputs * depth,
                images * channels * side * side + (pixels + depth) * outputs,
            )
        }
        (_, &[images, channels, side]) => {
            let (count, tensors) =
                (images * channels * side * side, if name == "batch-norm" { 2.0 } else { 3.0 });
            (Shape::Channels(channels), 4.0 * count, tensors * count)
        }
        ("lstm", &[steps, batch, width, passes]) => {
            let (step, weights) =
                (product([4.0 * width, batch, width], 1.0), 8.0 * width * width * passes);
            (Shape::Recurrence { passes, steps, step }, weights * steps * batch, weights)
        }
        ("fft", &[batch, len]) => (
            Shape::Passes((len.log2() / 12.0).ceil()),
            2.5 * batch * len * len.log2(),
            4.0 * batch * len,
        ),
        _ => return None,
    })
}

fn microseconds(call: &str) -> Option<f64> {
    let words = Vec::from_iter(call.split(' '));
    let (unit, element_bytes) = match words[1] {
        "f16" => (Unit::TensorHalf, 2.0),
        "tf32" => (Unit::TensorTf32, 4.0),
        "f32" => (Unit::Single, 4.0),
        _ => (Unit::Double, 8.0),
    };
    let sizes = Vec::from_iter(words[2..].iter().map(|size| size.parse().unwrap()));
    let (shape, sums, elements) = describe(words[0], element_bytes, &sizes)?;
    // Each call was repeated, so L2 had what fits in it.
    let bytes = elements * element_bytes;
    let cold = ((bytes / f64::from(50 << 20) - 0.63) / 0.27).clamp(0.0, 1.0);
    Some(Work { unit, flops: 2.0 * sums, shape }.cost(bytes, cold, &H100).total / CORE_MHZ)
}

#[test]
fn calls_take_as_long_as_on_a_real_h100() {
    let mut errors = BTreeMap::<_, Vec<f64>>::new();
    for line in include_str!("../../timing/calls.txt").lines().filter(|it| !it.starts_with('#')) {
        let words = Vec::from_iter(line.split_whitespace());
        let Some(predicted) = microseconds(&words[2..].join(" ")) else { continue };
        let (family, measured) =
            (words[2].split('-').next().unwrap(), words[1].parse::<f64>().unwrap());
        errors.entry((family, words[0])).or_default().push((predicted / measured - 1.0).abs());
    }
    for ((family, group), errors) in errors {
        let (count, worst) = (errors.len(), errors.iter().copied().fold(0.0, f64::max));
        let mean = errors.iter().sum::<f64>() / count as f64;
        println!(
            "{family} {group}: {count} calls, mean error {:.0}%, worst {:.0}%",
            100.0 * mean,
            100.0 * worst
        );
        assert!(mean < if family == "gemm" { 0.15 } else { 0.33 }, "{family} {group}: {mean}");
    }
}

#[test]
fn a_small_product_gets_far_less_of_the_peak_than_a_large_one() {
    let rate = |order: u32| {
        f64::from(order).powi(3)
            / microseconds(&format!("gemm f16 {order} {order} {order} 1")).unwrap()
    };
    assert!(rate(4096) > 8.0 * rate(512));
}

#[test]
fn a_deep_product_with_a_small_result_is_split_among_the_sms() {
    let [shallow, deep] =
        [256, 8192].map(|k| microseconds(&format!("gemm f32 64 64 {k} 1")).unwrap());
    assert!(deep < 3.0 * shallow);
}
