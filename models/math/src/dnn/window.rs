//! Where a filter or a pooling window lies in a plane of up to three dimensions.

use std::ops::Range;

use egpusim_spec::routines::dnn::{Slide, Tensor};

use super::agree;
use crate::Result;

/// One axis of a window's journey.
#[derive(Clone, Copy)]
pub struct Track {
    pub slide: Slide,
    /// The length of the input.
    pub input: usize,
    /// How many places the window stops at.
    pub stops: usize,
}

/// Depth, height and width. A plane with fewer axes has a length of one in the first.
pub fn tracks(slides: &[Slide], x: &Tensor, y: &Tensor) -> Result<[Track; 3]> {
    let rank = slides.len() + 2;
    agree(rank <= 5 && x.axes.len() == rank && y.axes.len() == rank)?;
    let slide = Slide { size: 1, pad: 0, stride: 1, dilation: 1 };
    let mut tracks = [Track { slide, input: 1, stops: 1 }; 3];
    for (axis, (track, &slide)) in tracks[5 - rank..].iter_mut().zip(slides).enumerate() {
        let [input, stops] = [x, y].map(|tensor| tensor.axes[axis + 2].len as usize);
        *track = Track { slide, input, stops };
    }
    Ok(tracks)
}

/// The coordinates of the element at `index` in a box.
pub fn coordinates(index: usize, [_, height, width]: [usize; 3]) -> [usize; 3] {
    [index / width / height, index / width % height, index % width]
}

impl Track {
    fn start(self, stop: usize) -> i128 {
        stop as i128 * i128::from(self.slide.stride) - i128::from(self.slide.pad)
    }

    /// The input under one of the window's taps, unless that is padding.
    pub fn under(self, stop: usize, tap: usize) -> Option<usize> {
        let place = self.start(stop) + tap as i128 * i128::from(self.slide.dilation);
        usize::try_from(place).ok().filter(|&place| place < self.input)
    }

    /// The inputs under a window with no holes.
    pub fn covered(self, stop: usize) -> Range<usize> {
        let clip = |place: i128| place.clamp(0, self.input as i128) as usize;
        clip(self.start(stop))..clip(self.start(stop) + i128::from(self.slide.size))
    }

    /// How much of such a window lies over the input and its padding.
    pub fn covered_with_padding(self, stop: usize) -> f64 {
        let left = self.input as i128 + i128::from(self.slide.pad) - self.start(stop);
        left.clamp(0, self.slide.size.into()) as f64
    }
}
