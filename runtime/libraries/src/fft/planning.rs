//! The calls that describe a transform. Each description can be planned, made or only sized.

use egpusim_ffi::{In, Out, Process, Status as _, entry};

use super::shape::{Embedding, Kind, Shape};
use super::{Result, Status, add_plan, plan};

fn make_plan(process: &Process, number: i32, shape: Result<Shape>, size: Out<usize>) -> Result {
    let plan = plan(process, number)?;
    Status::InvalidPlan.unless(plan.shape.get().is_none())?;
    let shape = shape?;
    size.set(0)?;
    plan.shape.set(Some(shape));
    Ok(())
}

/// The parameters after `;` follow the place for the work area's size.
macro_rules! descriptions {
    ($(
        $make:ident $get_size:ident $([$plan:ident $estimate:ident])?
        ($($name:ident: $type:ty),* $(; $last:ident: $last_type:ty)?) => $shape:expr;
    )*) => {$(
        const _: () = {
            fn shape($($name: $type,)* $($last: $last_type)?) -> Result<Shape> {
                $shape
            }

            #[entry($make)]
            fn make(
                process: &Process, number: i32, $($name: $type,)* size: Out<usize>,
                $($last: $last_type)?
            ) -> Result {
                make_plan(process, number, shape($($name,)* $($last)?), size)
            }

            #[entry($get_size)]
            fn get_size(
                process: &Process, number: i32, $($name: $type,)* size: Out<usize>,
                $($last: $last_type)?
            ) -> Result {
                plan(process, number)?;
                shape($($name,)* $($last)?)?;
                Ok(size.set(0)?)
            }

            descriptions!(@alone shape $($plan $estimate)? ($($name: $type),*));
        };
    )*};
    (@alone $shape:ident $parameters:tt) => {};
    (@alone $shape:ident $plan:ident $estimate:ident ($($name:ident: $type:ty),*)) => {
        #[entry($plan)]
        async fn create(process: &Process, handle: Out<i32>, $($name: $type),*) -> Result {
            add_plan(process, handle, Some($shape($($name),*)?)).await
        }

        #[entry($estimate)]
        fn estimate($($name: $type,)* size: Out<usize>) -> Result {
            $shape($($name),*)?;
            Ok(size.set(0)?)
        }
    };
}

descriptions! {
    cufftMakePlan1d cufftGetSize1d [cufftPlan1d cufftEstimate1d]
    (x: i32, kind: u32, batch: i32) => Shape::basic(Kind::of(kind)?, &[x], batch);

    cufftMakePlan2d cufftGetSize2d [cufftPlan2d cufftEstimate2d]
    (x: i32, y: i32, kind: u32) => Shape::basic(Kind::of(kind)?, &[x, y], 1);

    cufftMakePlan3d cufftGetSize3d [cufftPlan3d cufftEstimate3d]
    (x: i32, y: i32, z: i32, kind: u32) => Shape::basic(Kind::of(kind)?, &[x, y, z], 1);

    cufftMakePlanMany cufftGetSizeMany [cufftPlanMany cufftEstimateMany]
    (rank: i32, sizes: In<i32>, from: In<i32>, from_stride: i32, from_distance: i32,
        to: In<i32>, to_stride: i32, to_distance: i32, kind: u32, batch: i32) => {
        let sides =
            [Embedding(from, from_stride, from_distance), Embedding(to, to_stride, to_distance)];
        Shape::many(Kind::of(kind)?, (rank, sizes), sides, batch)
    };

    cufftMakePlanMany64 cufftGetSizeMany64
    (rank: i32, sizes: In<i64>, from: In<i64>, from_stride: i64, from_distance: i64,
        to: In<i64>, to_stride: i64, to_distance: i64, kind: u32, batch: i64) => {
        let sides =
            [Embedding(from, from_stride, from_distance), Embedding(to, to_stride, to_distance)];
        Shape::many(Kind::of(kind)?, (rank, sizes), sides, batch)
    };

    cufftXtMakePlanMany cufftXtGetSizeMany
    (rank: i32, sizes: In<i64>, from: In<i64>, from_stride: i64, from_distance: i64, from_type: u32,
        to: In<i64>, to_stride: i64, to_distance: i64, to_type: u32,
        batch: i64; arithmetic: u32) => {
        let sides =
            [Embedding(from, from_stride, from_distance), Embedding(to, to_stride, to_distance)];
        Shape::many(Kind::between([from_type, to_type, arithmetic])?, (rank, sizes), sides, batch)
    };
}
