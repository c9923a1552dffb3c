//! Loads, stores and atomics. What a lane moves is seen as columns: its first word, its second, and so on.

use egpusim_codegen::Width::{W32, W64};
use egpusim_codegen::{Address, Area, Bank, Cond, Count, Int, Value};
use smallvec::SmallVec;

use super::integer::Alu;
use super::locate::{Access, Located};
use super::operands::{Emitter, Vectors, width_of};
use super::{call, in_seat, scratch};
use crate::interpreter::Row;
use crate::ir::{Class, LANES, Source, Space, Ty};
use crate::jit::plan::place_of;
use crate::jit::routines::{OFFSETS_ROW, Routine, VALUES_ROW};

/// Up to this stride, it pays to load all that lies between a chunk's lanes.
const MOST_SKIPPING_STRIDE: i64 = 16;
const PREFETCH_BYTES: usize = 4096;

impl Emitter<'_> {
    fn alu(&self) -> Alu<'_> {
        Alu { g: self.g, width: W32 }
    }

    /// The words of some columns, lane after lane.
    pub fn interleave(&self, columns: &[Value]) -> Vectors {
        if columns.len() == 1 {
            return columns.into();
        }
        let [even, odd] = [0, 1].map(|first| {
            self.interleave(&Vectors::from_iter(columns[first..].iter().copied().step_by(2)))
        });
        even.into_iter().zip(odd).flat_map(|(even, odd)| self.g.zip([even, odd])).collect()
    }

    /// The reverse.
    fn separate(&self, words: &[Value]) -> Vectors {
        if words.len() == 1 {
            return words.into();
        }
        let pairs: SmallVec<[[Value; 2]; 4]> =
            words.chunks(2).map(|pair| self.g.unzip([pair[0], pair[1]])).collect();
        let [even, odd] = [0, 1].map(|parity| {
            self.separate(&Vectors::from_iter(pairs.iter().map(|pair| pair[parity])))
        });
        even.into_iter().zip(odd).flat_map(<[Value; 2]>::from).collect()
    }

    /// The address of a chunk's first lane.
    fn start_of(&self, spans: &[Address; 2], stride: i64, chunk: usize) -> Address {
        let (first, span) = (chunk * self.lanes(), self.plan.shapes.span());
        let start = spans[first / span];
        Address { offset: start.offset + (stride * (first % span) as i64) as i32, ..start }
    }

    /// A pointer, and a chunk's offsets from it.
    fn offsets(&self, located: &Located, chunk: usize) -> (Address, Value) {
        match *located {
            Located::Scattered(base, ref offsets) => (base, offsets[chunk]),
            Located::Affine(ref spans, stride) => {
                let (start, least) = (
                    self.start_of(spans, stride, chunk),
                    (stride * (self.lanes() as i64 - 1)).min(0),
                );
                let offsets = self.g.literal(W32, |lane| (stride * lane as i64 - least) as u64);
                (Address { offset: start.offset + least as i32, ..start }, offsets)
            }
        }
    }

    fn pointer(&self, address: Address) -> Value {
        self.g.int_by(Int::Add, W64, address.base, i64::from(address.offset) as u64)
    }

    /// How far up its word an access of a byte or two to local memory lies, if all lanes have one address.
    fn local_shift(&self, access: &Access) -> Value {
        let (alu, offset) = (self.alu(), place_of(access.instr).map_or(0, |place| place.offset));
        let address = alu.by(Int::Add, self.base(access.instr.sources[0], 0, W32), offset as u64);
        alu.by(Int::Shl, alu.by(Int::And, address, 3), 3)
    }

    pub fn load_from(&self, access: &Access) {
        let (g, instr, located) = (self.g, access.instr, self.locate(access));
        let bytes = instr.ty.bytes() as usize;
        if let Located::Affine(spans, 0) = located
            && access.space != Space::Local
        {
            for (index, &reg) in instr.destinations.iter().enumerate() {
                let from = |span: usize| spans[span].plus(index * bytes);
                if let Some(shape) = self.plan.shapes.result(instr, access.pc) {
                    let first = g.load(bytes, from(0));
                    let bases =
                        [first, if shape.per_span { g.load(bytes, from(1)) } else { first }];
                    self.define_scalar(reg, instr.ty, shape, bases);
                    continue;
                }
                let vectors = self.each_chunk(|chunk| {
                    let from = from(chunk * self.lanes() / self.plan.shapes.span());
                    let vector = if bytes < 4 {
                        g.load(bytes, from)
                    } else {
                        g.load_splat(width_of(instr.ty.bits()), from)
                    };
                    std::iter::repeat_n(vector, bytes.div_ceil(4))
                });
                self.define_lanes(
                    reg,
                    instr.ty,
                    &Vectors::from_iter(vectors.into_iter().flatten()),
                );
            }
            return;
        }
        self.prefetch(access, &located);
        let chunks = self.each_chunk(|chunk| self.load_columns(access, &located, chunk));
        for (index, &reg) in instr.destinations.iter().enumerate() {
            let vectors = self.each_chunk(|chunk| -> SmallVec<[Value; 2]> {
                let columns = &chunks[chunk][index * bytes / 4..];
                let shifted =
                    || self.alu().by(Int::Shr, columns[0], (index * bytes % 4 * 8) as u64);
                if bytes == 8 {
                    g.zip([columns[0], columns[1]]).into()
                } else {
                    [shifted()][..].into()
                }
            });
            self.define_lanes(reg, instr.ty, &Vectors::from_iter(vectors.into_iter().flatten()));
        }
    }

    /// Warps take turns over a row of data, in an order that the host's own prefetcher cannot follow.
    fn prefetch(&self, access: &Access, located: &Located) {
        if let Located::Affine([first, _], stride) = located
            && *stride == access.bytes() as i64
            && access.space.window() == 0
            && self.plan.shapes.span() == LANES
        {
            for line in (0..access.bytes() * LANES).step_by(64) {
                self.g.prefetch(first.plus(PREFETCH_BYTES + line));
            }
        }
    }

    /// Part of a word has anything above it.
    fn load_columns(&self, access: &Access, located: &Located, chunk: usize) -> Vectors {
        let (g, alu, bytes, vector_bytes) = (self.g, self.alu(), access.bytes(), 4 * self.lanes());
        let words = 0..bytes.div_ceil(4);
        if let Located::Affine(spans, stride) = located {
            let start = self.start_of(spans, *stride, chunk);
            let vector = |index: usize| g.load_lanes(4, start.plus(index * vector_bytes));
            if access.space == Space::Local {
                let row = |word: usize| {
                    g.load_lanes(4, start.plus(word * size_of::<Row>() + chunk * vector_bytes))
                };
                return words
                    .map(|word| {
                        if bytes < 4 {
                            alu.int(Int::Shr, row(word), self.local_shift(access))
                        } else {
                            row(word)
                        }
                    })
                    .collect();
            } else if *stride == bytes as i64 && bytes < 4 {
                return [g.load_lanes(bytes, start)][..].into();
            } else if *stride == bytes as i64 {
                return self.separate(&Vectors::from_iter(words.map(vector)));
            } else if (4..=MOST_SKIPPING_STRIDE).contains(stride) && stride % 4 == 0 {
                let all = Vectors::from_iter((0..*stride as usize / 4).map(vector));
                return words
                    .map(|word| g.pick(|index| all[index], |lane| lane * all.len() + word))
                    .collect();
            }
        }
        let (from, offsets) = self.offsets(located, chunk);
        if bytes < 4 {
            // Words are gathered whole. Every space starts and ends at a multiple of four in the host's memory.
            let pointer = self.pointer(from);
            let offsets = alu.int(Int::Add, offsets, alu.by(Int::And, pointer, 3));
            let words =
                g.gather(g.int_by(Int::And, W64, pointer, !3), alu.by(Int::And, offsets, !3));
            [alu.int(Int::Shr, words, alu.by(Int::Shl, alu.by(Int::And, offsets, 3), 3))][..].into()
        } else if bytes == 4 || access.space == Space::Local {
            words
                .map(|word| g.gather(self.pointer(from.plus(word * size_of::<Row>())), offsets))
                .collect()
        } else {
            let piece = bytes.min(16);
            let columns = |start| {
                self.separate(&Vectors::from_iter(
                    (0..piece / 4)
                        .map(|part| g.gather_pieces(piece, from.plus(start), offsets, part)),
                ))
            };
            (0..bytes).step_by(piece).flat_map(columns).collect()
        }
    }

    fn columns_of(&self, values: &[Source], ty: Ty, chunk: usize) -> Vectors {
        let (alu, bytes) = (self.alu(), ty.bytes() as usize);
        if bytes == 8 {
            return values
                .iter()
                .flat_map(|&value| self.g.unzip(self.doubles(value, chunk)))
                .collect();
        }
        let pack = |elements: &[Source]| {
            let placed = elements.iter().enumerate().map(|(index, &element)| {
                let word = self.raw(element, chunk);
                let word = if index + 1 < elements.len() {
                    alu.by(Int::And, word, (1 << (8 * bytes)) - 1)
                } else {
                    word
                };
                alu.by(Int::Shl, word, (8 * bytes * index) as u64)
            });
            placed.reduce(|word, more| alu.int(Int::Or, word, more)).expect("an element")
        };
        values.chunks(4 / bytes).map(pack).collect()
    }

    pub fn store_to(&self, access: &Access) {
        let (g, located, bytes, vector_bytes) =
            (self.g, self.locate(access), access.bytes(), 4 * self.lanes());
        let chunks = self.each_chunk(|chunk| {
            self.columns_of(&access.instr.sources[1..], access.instr.ty, chunk)
        });
        match located {
            Located::Affine([start, _], _) if access.space == Space::Local => {
                self.store_rows(access, start, &chunks)
            }
            Located::Affine(spans, stride) if stride == bytes as i64 => {
                drop(self.each_chunk(|chunk| {
                    let (start, words) =
                        (self.start_of(&spans, stride, chunk), chunks[chunk].len());
                    for (index, vector) in self.interleave(&chunks[chunk]).into_iter().enumerate() {
                        let running = self.running_words(words, chunk * words + index);
                        g.store_lanes(
                            bytes.min(4),
                            start.plus(index * vector_bytes),
                            vector,
                            running,
                        );
                    }
                }))
            }
            // The last lane's store is the one that stays.
            Located::Affine([only, other], 0)
                if (only.base, only.offset) == (other.base, other.offset) =>
            {
                let last =
                    self.alu().by(Int::Xor, g.count(Count::LeadingZeros, W32, self.mask()), 31);
                for word in 0..chunks[0].len() {
                    let (column, to) = (
                        Vectors::from_iter(chunks.iter().map(|columns| columns[word])),
                        only.plus(4 * word),
                    );
                    if column.iter().all(|&it| it == column[0] && g.bank(it) == Bank::Scalar) {
                        g.store(bytes.min(4), to, column[0]);
                    } else {
                        g.store_lanes(
                            bytes.min(4),
                            to,
                            g.permute(&column, last),
                            Some(g.mask_of(g.constant(1), 0)),
                        );
                    }
                }
            }
            _ if access.space == Space::Local => {
                for word in 0..chunks[0].len() {
                    let column = Vectors::from_iter(chunks.iter().map(|columns| columns[word]));
                    self.scatter(&located, word * size_of::<Row>(), bytes.min(4), &column);
                }
            }
            _ => {
                let values = self.each_chunk(|chunk| self.interleave(&chunks[chunk]));
                self.scatter(&located, 0, bytes, &Vec::from_iter(values.into_iter().flatten()));
            }
        }
    }

    /// To local memory, at one address for all the lanes.
    fn store_rows(&self, access: &Access, start: Address, chunks: &[Vectors]) {
        let (g, alu) = (self.g, self.alu());
        self.each_chunk(|chunk| {
            for (word, &column) in chunks[chunk].iter().enumerate() {
                let (row, mut column) =
                    (start.plus(word * size_of::<Row>() + 4 * chunk * self.lanes()), column);
                if access.bytes() < 4 {
                    let mask = alu.int(
                        Int::Shl,
                        alu.constant((1 << (8 * access.bytes())) - 1),
                        self.local_shift(access),
                    );
                    let placed = alu.int(
                        Int::And,
                        alu.int(Int::Shl, column, self.local_shift(access)),
                        mask,
                    );
                    column =
                        alu.int(Int::Or, alu.int(Int::AndNot, g.load_lanes(4, row), mask), placed);
                }
                g.store_lanes(
                    4,
                    Address { area: Area::Private, ..row },
                    column,
                    self.running(chunk),
                );
            }
        });
    }

    fn pass_vectors(&self, row: usize, vectors: &[Value]) {
        for (index, &vector) in vectors.iter().enumerate() {
            self.g.store_lanes(
                4,
                scratch(self.g, row).plus(4 * self.lanes() * index),
                vector,
                None,
            );
        }
    }

    /// Has a routine work on each running lane's bytes, with the pointer and the mask as its arguments.
    fn for_each_lane(&self, located: &Located, skipped: usize, work: impl Fn(Value, Value)) {
        let (spans, stride) = match *located {
            Located::Scattered(base, ref offsets) => {
                self.pass_vectors(OFFSETS_ROW, offsets);
                return work(self.pointer(base.plus(skipped)), self.mask());
            }
            Located::Affine(spans, stride) => (spans, stride),
        };
        let span = self.plan.shapes.span();
        let least = (stride * (span as i64 - 1)).min(0);
        let offsets = self.each_chunk(|chunk| {
            self.g.literal(W32, |lane| {
                (stride * ((chunk * self.lanes() + lane) % span) as i64 - least) as u64
            })
        });
        self.pass_vectors(OFFSETS_ROW, &offsets);
        for (index, start) in spans.into_iter().take(LANES / span).enumerate() {
            let mask = self.alu().by(
                Int::And,
                self.mask(),
                u64::from(u32::MAX >> (LANES - span)) << (index * span),
            );
            work(self.pointer(Address { offset: start.offset + least as i32, ..start }), mask);
        }
    }

    fn scatter(&self, located: &Located, skipped: usize, bytes: usize, values: &[Value]) {
        self.pass_vectors(VALUES_ROW, values);
        self.for_each_lane(located, skipped, |pointer, mask| {
            call(self.g, Routine::Scatter, bytes.ilog2() as usize, &[pointer, mask]);
        });
    }

    /// An atomic or an `mbarrier`, up to its results.
    pub fn update(&self, access: &Access) {
        let (g, located, sources) = (self.g, self.locate(access), &access.instr.sources);
        for (index, &source) in sources[1..].iter().enumerate() {
            let halves =
                self.each_chunk(|chunk| self.doubles(source, chunk).map(|half| g.splat(W64, half)));
            self.pass_vectors(VALUES_ROW + 2 * index, halves.as_flattened());
        }
        let work = || {
            self.for_each_lane(&located, 0, |pointer, mask| {
                let mask = g.int_by(
                    Int::Or,
                    W64,
                    g.extend(mask, 32, false),
                    u64::from(access.space == Space::Shared) << 32,
                );
                call(g, Routine::Update, 0, &[pointer, mask, g.constant(access.pc.into())]);
            })
        };
        if access.instr.ty.is_float() { self.unflushed(work) } else { work() }
    }

    /// Takes the results of [`Self::update`], in a later graph.
    pub fn take_updated(&self, access: &Access) {
        let (g, Some(&reg)) = (self.g, access.instr.destinations.first()) else { return };
        let half =
            |index: usize| g.load_lanes(4, scratch(g, VALUES_ROW).plus(4 * self.lanes() * index));
        if reg.class == Class::Pred {
            let holds = |chunk| {
                g.compare_with(Cond::Ne, W32, g.narrow([half(2 * chunk), half(2 * chunk + 1)]), 0)
            };
            return self.define_masks(reg, &self.each_chunk(holds));
        }
        self.define_lanes(reg, access.instr.ty, &Vec::from_iter((0..2 * self.chunks()).map(half)));
    }

    /// Each lane's address, for the timing model.
    pub fn addresses(&self, access: &Access) -> Vec<Value> {
        let (g, source) = (self.g, access.instr.sources[0]);
        let offset = i64::from(place_of(access.instr).map_or(0, |place| place.offset)) as u64;
        let halves = self.each_chunk(|chunk| match source.ty.bits() {
            64 => self
                .doubles(source, chunk)
                .map(|half| g.splat(W64, g.int_by(Int::Add, W64, half, offset))),
            _ => g.widen(self.alu().by(Int::Add, self.raw(source, chunk), offset), false),
        });
        halves.concat()
    }

    pub fn note_access(&self, pc: u32, addresses: &[Value]) {
        let g = self.g;
        self.pass_vectors(0, addresses);
        call(
            g,
            Routine::NoteAccess,
            0,
            &[g.load(4, in_seat!(g, index)), g.constant(pc.into()), self.mask()],
        );
    }

    /// Whether any running lane's generic address lies in a space.
    pub fn points_into(&self, source: Source, space: Space) -> Value {
        let (g, number) = (self.g, space.window() >> Space::WINDOW_SHIFT);
        let is_in = |address| {
            g.compare_with(
                Cond::Eq,
                W64,
                g.int_by(Int::Shr, W64, address, Space::WINDOW_SHIFT.into()),
                number,
            )
        };
        let masks = self.each_chunk(|chunk| g.join_masks(self.doubles(source, chunk).map(is_in)));
        self.alu().int(Int::And, self.bits_of(&masks), self.mask())
    }
}
