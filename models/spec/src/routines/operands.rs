//! Which memory a routine names.

use super::blas::{self, Blas, Place, Rotation};
use super::dnn::{Dnn, Gate};
use super::rand::Rand;
use super::solver::{Solver, Task};
use super::sparse::Sparse;
use super::{Pointer, Routine, Scalar};

impl Routine {
    /// Every address in it. A batch that is an array of pointers gives only the array's.
    pub fn operands(&self) -> Vec<Pointer> {
        match self {
            Self::Blas(routine) => of_blas(routine),
            Self::Dnn(routine) => of_dnn(routine),
            Self::Combine(combine) => join(&[combine.to], combine.from.clone()),
            Self::Fft(fft) => vec![fft.input.at, fft.output.at],
            Self::Rand(Rand::Seed { state, .. }) => vec![*state],
            Self::Rand(Rand::Generate { state, out, .. }) => vec![*state, *out],
            Self::Solver(solver) => of_solver(solver),
            Self::Sparse(Sparse::Convert { from, to, .. }) => vec![from.at, *to],
            Self::Sparse(Sparse::Spmv(it) | Sparse::Spmm(it)) => {
                let [rows, columns] = it.a.axes.map(|axis| axis.at);
                let arrays = [rows, columns, it.a.values.at, it.b.values.at, it.c.values.at];
                join(&arrays, [&it.alpha, &it.beta].into_iter().filter_map(of_scalar))
            }
        }
    }
}

fn join(always: &[Pointer], others: impl IntoIterator<Item = Pointer>) -> Vec<Pointer> {
    always.iter().copied().chain(others).collect()
}

fn of_scalar(scalar: &Scalar) -> Option<Pointer> {
    if let Scalar::At(at, _) = scalar { Some(*at) } else { None }
}

fn of_blas(routine: &Blas) -> Vec<Pointer> {
    let at = |matrix: &blas::Matrix| match matrix.place {
        Place::Strided(at, _) | Place::Listed(at) => at,
    };
    match routine {
        Blas::Gemm(it) => {
            let scalars = [&it.alpha, &it.beta].into_iter().filter_map(of_scalar);
            let extras = it.bias.iter().chain(&it.before_activation).map(at);
            join(&[&it.a, &it.b, &it.c, &it.d].map(at), scalars.chain(extras))
        }
        Blas::Geam { terms, to, .. } => {
            let terms = terms.iter().map(|(factor, term)| join(&[at(term)], of_scalar(factor)));
            join(&[at(to)], terms.flatten())
        }
        Blas::Copy { x, y, .. } => vec![at(x), at(y)],
        Blas::Reduce { x, result, .. } => vec![at(x), *result],
        Blas::Rot { x, y, rotation: Rotation::Givens { cosine, sine }, .. } => {
            join(&[at(x), at(y)], [cosine, sine].into_iter().filter_map(of_scalar))
        }
        Blas::Rot { x, y, rotation: Rotation::Modified(scalars), .. } => {
            join(&[at(x), at(y)], scalars.iter().filter_map(of_scalar))
        }
        Blas::Rotg { operands, .. } => operands.to_vec(),
        Blas::Rotmg { operands, .. } => operands.to_vec(),
        Blas::Getrf { a, pivots, infos, .. } => join(&[at(a)], pivots.iter().chain(infos).copied()),
    }
}

fn of_dnn(routine: &Dnn) -> Vec<Pointer> {
    match routine {
        Dnn::Convolution(it, epilogue) => {
            join(&[it.x.at, it.w.at, it.y.at], epilogue.iter().flat_map(|it| [it.z.at, it.bias.at]))
        }
        Dnn::ConvolutionBackwardData(it) | Dnn::ConvolutionBackwardFilter(it) => {
            vec![it.x.at, it.w.at, it.y.at]
        }
        Dnn::Pooling { x, y, .. }
        | Dnn::Activation { x, y, .. }
        | Dnn::Softmax { x, y, .. }
        | Dnn::Lrn { x, y, .. }
        | Dnn::CopyTensor { from: x, to: y } => vec![x.at, y.tensor.at],
        Dnn::PoolingBackward { x, dy, dx, .. } => {
            join(&[dy.at, dx.tensor.at], x.iter().map(|x| x.at))
        }
        Dnn::ActivationBackward { x, y, dy, dx, .. } => vec![x.at, y.at, dy.at, dx.tensor.at],
        Dnn::SoftmaxBackward { y: x, dy, dx, .. } | Dnn::LrnBackward { x, dy, dx, .. } => {
            vec![x.at, dy.at, dx.tensor.at]
        }
        Dnn::BatchNormInference { batch, bias, mean, variance, y } => {
            vec![batch.x.at, batch.scale.at, *bias, *mean, *variance, y.tensor.at]
        }
        Dnn::BatchNorm { batch, bias, running, saved, z, y, .. } => {
            let statistics = running.iter().flatten().chain(saved.iter().flatten()).copied();
            let optional = statistics.chain(z.iter().map(|z| z.at));
            join(&[batch.x.at, batch.scale.at, *bias, y.tensor.at], optional)
        }
        Dnn::BatchNormBackward { batch, saved, gate, dy, dx, dscale, dbias } => {
            let gate = match gate {
                Gate::Open => Vec::new(),
                Gate::Bias(bias) => vec![*bias],
                Gate::Output { y, dz } => vec![y.at, dz.at],
            };
            let always =
                [batch.x.at, batch.scale.at, dy.at, dx.tensor.at, dscale.tensor.at, *dbias];
            join(&always, saved.iter().flatten().copied().chain(gate))
        }
        Dnn::Dropout { state, mask, x, y, .. } => vec![*state, *mask, x.at, y.at],
        Dnn::DropoutBackward { mask, dy, dx, .. } => vec![*mask, dy.at, dx.at],
        Dnn::DropoutSeed { state, .. } => vec![*state],
        Dnn::OpTensor { terms: [(_, a), (_, b)], to, .. } => vec![a.at, b.at, to.tensor.at],
        Dnn::SetTensor { to, .. } => vec![to.at],
        Dnn::ReduceTensor { from, to, indices, .. } => join(&[from.at, to.tensor.at], *indices),
    }
}

fn of_solver(solver: &Solver) -> Vec<Pointer> {
    let others = match solver.task {
        Task::Report(_) | Task::Potrf { .. } | Task::Potri { .. } => Vec::new(),
        Task::Getrf { pivots } => join(&[], pivots.map(|it| it.at)),
        Task::Getrs { pivots, b, .. } => join(&[b.at], pivots.map(|it| it.at)),
        Task::Potrs { b, .. } => vec![b.at],
        Task::Geqrf { taus } | Task::Orgqr { taus, .. } => vec![taus],
        Task::Ormqr { taus, c, .. } => vec![taus, c.at],
        Task::Gesvd { values, u, v } => join(&[values], u.iter().chain(&v).map(|it| it.matrix.at)),
        Task::Syevd { values, .. } => vec![values],
    };
    join(&[solver.a.at, solver.info], others)
}
