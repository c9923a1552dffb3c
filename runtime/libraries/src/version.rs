//! The versions that libraries report.

/// Major, minor and patch.
pub(crate) struct Version(pub [i32; 3]);

impl Version {
    /// As one number.
    pub fn number(&self) -> i32 {
        1000 * self.0[0] + 100 * self.0[1] + self.0[2]
    }

    /// The part that a `libraryPropertyType` names.
    pub fn property(&self, property: u32) -> Option<i32> {
        self.0.get(property as usize).copied()
    }
}
