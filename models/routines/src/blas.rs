//! cuBLAS's routines.

use serde::{Deserialize, Serialize};

use crate::{Pointer, Scalar, Type};

/// Dense linear algebra.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Blas {
    /// `x = alpha x`, for adjacent elements.
    Scal { kind: Type, len: u32, alpha: Scalar, x: Pointer },
}
