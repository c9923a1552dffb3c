//! Cubemaps: from a direction to a place on a face.

/// For each face: the axis and sign of its normal, of its columns and of its rows.
const AXES: [[(usize, f32); 3]; 6] = [
    [(0, 1.0), (2, -1.0), (1, -1.0)],
    [(0, -1.0), (2, 1.0), (1, -1.0)],
    [(1, 1.0), (0, 1.0), (2, 1.0)],
    [(1, -1.0), (0, 1.0), (2, -1.0)],
    [(2, 1.0), (0, 1.0), (1, -1.0)],
    [(2, -1.0), (0, -1.0), (1, -1.0)],
];

/// Where a direction meets the cube.
#[derive(Clone, Copy, Debug)]
pub struct Hit {
    pub face: u32,
    /// The direction along the face's normal, columns and rows.
    local: [f32; 3],
}

impl Hit {
    /// On an edge, the later axis wins.
    pub fn new(direction: [f32; 3]) -> Self {
        let [x, y, z] = direction.map(f32::abs);
        let axis = if z >= x && z >= y { 2 } else { usize::from(y >= x) };
        let face = 2 * axis + usize::from(direction[axis] < 0.0);
        Self { face: face as u32, local: AXES[face].map(|(axis, sign)| sign * direction[axis]) }
    }

    /// The normalised coordinates on the face.
    pub fn place(self) -> [f32; 3] {
        let [normal, s, t] = self.local;
        let along = |value: f32| if normal == 0.0 { 0.5 } else { value / normal * 0.5 + 0.5 };
        [along(s), along(t), 0.0]
    }
}

/// The column, row and face of the texel that lies at a column and row beyond the edge of `face`.
pub fn across_edge(face: u32, at: [i64; 2], size: u32) -> [u32; 3] {
    let [s, t] = at.map(|index| (2 * index + 1) as f32 / size as f32 - 1.0);
    let mut direction = [0.0; 3];
    for ((axis, sign), value) in AXES[face as usize].into_iter().zip([1.0, s, t]) {
        direction[axis] = sign * value;
    }
    let hit = Hit::new(direction);
    let [x, y, _] = hit.place().map(|place| ((place * size as f32) as u32).min(size - 1));
    [x, y, hit.face]
}
