//! Matrices on which QR iterations are known to stall, or to lose their small values.

use egpusim_dense::{Matrix, Vectors, eigen, svd};

const ORDER: usize = 41;

fn matrix(element: fn(usize, usize) -> f64) -> Matrix {
    let parts = (0..ORDER * ORDER).map(|at| element(at % ORDER, at / ORDER)).collect();
    Matrix { rows: ORDER, columns: ORDER, is_complex: false, parts }
}

/// Checks that `A right = left diag(values)`, and that `left` is orthonormal.
fn assert_decomposes(a: &Matrix, left: &Matrix, values: &[f64], right: &Matrix) {
    let at = |matrix: &Matrix, row, column| matrix.element(row, column)[0];
    let size = values.iter().fold(0.0, |most, value| value.abs().max(most));
    for (row, column) in (0..ORDER * ORDER).map(|at| (at % ORDER, at / ORDER)) {
        let product: f64 = (0..ORDER).map(|k| at(a, row, k) * at(right, k, column)).sum();
        assert!((product - at(left, row, column) * values[column]).abs() <= 1e-13 * size);
        let overlap: f64 = (0..ORDER).map(|k| at(left, k, row) * at(left, k, column)).sum();
        assert!((overlap - f64::from(row == column)).abs() < 1e-13);
    }
}

#[test]
fn hard_matrices_decompose() {
    let symmetric: [fn(usize, usize) -> f64; 7] = [
        |_, _| 0.0,
        |_, _| 1e300 / 64.0,
        |i, j| 1.0 / (i + j + 1) as f64,
        |i, j| f64::from(i.abs_diff(j) == 1),
        |i, j| if i == j { i.abs_diff(ORDER / 2) as f64 } else { f64::from(i.abs_diff(j) == 1) },
        |i, j| 1e-4f64.powi((i + j) as i32) * (1 + i * j % 7) as f64,
        |i, j| 1e-4f64.powi((2 * ORDER - i - j) as i32) * (1 + i * j % 7) as f64,
    ];
    let others: [fn(usize, usize) -> f64; 3] = [
        |i, j| f64::from(j == i + 1),
        |i, j| f64::from(j == (i + 1) % ORDER),
        |i, j| if j == i + 1 { 1.0 } else { f64::from(i == j) * 1e-9f64.powi(i as i32 % 3) },
    ];
    for a in symmetric.map(matrix) {
        let (values, vectors) = eigen(a.clone(), true).unwrap();
        let vectors = vectors.unwrap();
        assert_decomposes(&a, &vectors, &values, &vectors);
    }
    for a in symmetric.into_iter().chain(others).map(matrix) {
        let found = svd(a.clone(), [Vectors::Full; 2]).unwrap();
        assert_decomposes(&a, &found.u.unwrap(), &found.values, &found.v.unwrap());
    }
}

#[test]
fn a_diagonal_matrix_keeps_its_smallest_values() {
    let a = matrix(|i, j| f64::from(i == j) * 0.5f64.powi(10 * i as i32));
    let expected: Vec<f64> = (0..ORDER).map(|index| a.element(index, index)[0]).collect();
    assert_eq!(svd(a, [Vectors::No; 2]).unwrap().values, expected);
}
