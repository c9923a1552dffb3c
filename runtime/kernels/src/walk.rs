//! The frame of every kernel: it visits each element of a result, with a pointer into each operand.
//!
//! The last axis lies along a block's x, and the others are numbered as rows along its y. So
//! neighbouring threads touch neighbouring memory, and only a third axis costs a division.

use crate::writer::{Name, Writer, compute, emit};
use crate::{Array, Launch};

const BLOCK_THREADS: u64 = 256;
/// Enough to fill the largest GPU. Beyond this a thread takes several elements.
const MOST_BLOCKS: u64 = 1024;

/// A number that moves evenly along each axis of the result: an address, or an index.
pub(crate) struct Cursor {
    pub start: u64,
    /// One for each axis, in units.
    pub strides: Vec<u64>,
    pub unit: u64,
}

struct Axis {
    length: u64,
    /// One for each cursor, in units.
    strides: Vec<u64>,
}

/// The strides of an array of `shape` that is broadcast to `rank` axes.
pub(crate) fn strides(shape: &[u64], rank: usize) -> Vec<u64> {
    let mut strides = vec![0; rank];
    let mut step = 1_u64;
    for (stride, &length) in strides.iter_mut().rev().zip(shape.iter().rev()) {
        *stride = if length == 1 { 0 } else { step };
        step = step.saturating_mul(length);
    }
    strides
}

impl Array {
    pub(crate) fn cursor(&self, strides: Vec<u64>) -> Cursor {
        Cursor { start: self.address, strides, unit: self.dtype.bytes() }
    }

    pub(crate) fn broadcast_to(&self, result: &Self) -> Cursor {
        self.cursor(strides(&self.shape, result.shape.len()))
    }
}

/// A launch in which `body` is given each cursor's place, then the result's. An empty result needs none.
pub(crate) fn walk(
    verb: &str,
    result: &Array,
    mut cursors: Vec<Cursor>,
    body: impl FnOnce(&mut Writer, &[Name], Name),
) -> Option<Launch> {
    if result.shape.contains(&0) {
        return None;
    }
    cursors.push(result.broadcast_to(result));
    let mut outer = merged_axes(&result.shape, &cursors);
    let last = outer.pop().unwrap_or(Axis { length: 1, strides: vec![0; cursors.len()] });
    let rows = outer.iter().map(|axis| axis.length).product();

    let mut writer = Writer::default();
    across_grid(&mut writer, 'y', rows, |writer, row| {
        let starts = row_starts(writer, row, &outer, &cursors);
        across_grid(writer, 'x', last.length, |writer, column| {
            let places = starts.iter().zip(&cursors).zip(&last.strides);
            let places = Vec::from_iter(places.map(|((start, cursor), &stride)| {
                // The two usual strides go in the text, where a compiler can make use of them.
                let step = match stride {
                    0 | 1 => (stride * cursor.unit).to_string(),
                    _ => writer.argument(stride * cursor.unit).to_string(),
                };
                compute!(writer, "u64", "mad.lo.u64", "{column}, {step}, {start}")
            }));
            let (operands, result) = places.split_at(places.len() - 1);
            body(writer, operands, result[0]);
        });
    });
    let (grid, block) = launch_shape(rows, last.length);
    Some(writer.finish(format!("{verb}_{}", result.dtype), grid, block))
}

/// Leaves out axes of one element, and joins neighbours that every cursor crosses evenly.
fn merged_axes(shape: &[u64], cursors: &[Cursor]) -> Vec<Axis> {
    let mut axes = Vec::<Axis>::new();
    for (index, &length) in shape.iter().enumerate().filter(|(_, length)| **length != 1) {
        let strides = Vec::from_iter(cursors.iter().map(|cursor| cursor.strides[index]));
        let leads_here = |axis: &mut Axis| {
            axis.strides.iter().zip(&strides).all(|(outer, inner)| *outer == inner * length)
        };
        let length = length * axes.pop_if(leads_here).map_or(1, |axis| axis.length);
        axes.push(Axis { length, strides });
    }
    axes
}

/// Shares the numbers below `count` among the threads along one side of the grid.
fn across_grid(writer: &mut Writer, side: char, count: u64, body: impl FnOnce(&mut Writer, Name)) {
    let [thread, threads, block, blocks] = ["tid", "ntid", "ctaid", "nctaid"].map(|special| {
        let narrow = compute!(writer, "u32", "mov.u32", "%{special}.{side}");
        compute!(writer, "u64", "cvt.u64.u32", "{narrow}")
    });
    let index = compute!(writer, "u64", "mad.lo.u64", "{block}, {threads}, {thread}");
    let step = compute!(writer, "u64", "mul.lo.u64", "{blocks}, {threads}");
    let end = writer.argument(count);
    writer.repeat([index, end, step], |writer| body(writer, index));
}

fn row_starts(writer: &mut Writer, row: Name, outer: &[Axis], cursors: &[Cursor]) -> Vec<Name> {
    let mut places = Vec::from_iter(cursors.iter().map(|cursor| writer.argument(cursor.start)));
    let mut rest = row;
    for (number, axis) in outer.iter().enumerate().rev() {
        let index = compute!(writer, "u64", "mov.u64", "{rest}");
        if number > 0 {
            let length = writer.argument(axis.length);
            emit!(writer, "rem.u64 {index}, {rest}, {length};");
            rest = compute!(writer, "u64", "div.u64", "{rest}, {length}");
        }
        for ((place, cursor), stride) in places.iter_mut().zip(cursors).zip(&axis.strides) {
            let step = writer.argument(stride * cursor.unit);
            *place = compute!(writer, "u64", "mad.lo.u64", "{index}, {step}, {place}");
        }
    }
    places
}

fn launch_shape(rows: u64, columns: u64) -> ([u32; 3], [u32; 3]) {
    let width = columns.min(BLOCK_THREADS).next_power_of_two();
    let height = rows.min(BLOCK_THREADS / width);
    let across = columns.div_ceil(width).min(MOST_BLOCKS);
    let down = rows.div_ceil(height).min(MOST_BLOCKS / across);
    ([across as u32, down as u32, 1], [width as u32, height as u32, 1])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lengths(shape: &[u64], operand: &[u64]) -> Vec<u64> {
        let cursor = |of| Cursor { start: 0, strides: strides(of, shape.len()), unit: 4 };
        merged_axes(shape, &[cursor(shape), cursor(operand)]).iter().map(|it| it.length).collect()
    }

    #[test]
    fn axes_are_joined_unless_an_operand_is_broadcast_along_only_one() {
        assert_eq!(lengths(&[2, 1, 3, 4], &[2, 1, 3, 4]), [24]);
        assert_eq!(lengths(&[2, 3, 4], &[]), [24]);
        assert_eq!(lengths(&[2, 3, 4], &[4]), [6, 4]);
        assert_eq!(lengths(&[2, 3, 4], &[3, 1]), [2, 3, 4]);
    }

    #[test]
    fn any_size_fits_the_limits_of_a_launch() {
        let sizes = [1, 3, 255, 257, 70_000, 1 << 40];
        for (rows, columns) in sizes.into_iter().flat_map(|rows| sizes.map(|it| (rows, it))) {
            let (grid, block) = launch_shape(rows, columns);
            assert!((1..=1024).contains(&(grid[0] * grid[1])));
            assert!((1..=256).contains(&(block[0] * block[1])));
        }
    }
}
