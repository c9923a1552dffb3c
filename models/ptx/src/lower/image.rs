//! Texture and surface instructions, on objects. Texture references, which CUDA 12 dropped,
//! multisampling, depth comparison and formatted surface access are left out.

use egpusim_spec::texture::Geometry;

use super::Result;
use super::builder::{Builder, Decoded};
use super::convert::{bits_of, vector_type};
use super::integer::{UNSUPPORTED, word};
use super::modifiers::Modifiers;
use super::operands::{Registers, Sources};
use crate::ir::{
    Class, Detail, FloatMode, FloatOp, ImageOp, IntOp, Layout, Op, Read, ReadKind, Source, Space,
    Ty,
};
use crate::syntax::Operand;

const MISFIT: &str = "its operands do not fit it";

fn layout(modifiers: &mut Modifiers) -> Result<Layout> {
    let layout = modifiers.find(|word| {
        let geometry = match word.strip_prefix('a').unwrap_or(word) {
            "1d" => Geometry::Line,
            "2d" => Geometry::Plane,
            "3d" if word == "3d" => Geometry::Volume,
            "cube" => Geometry::Cube,
            _ => return None,
        };
        Some(Layout { geometry, layered: word.starts_with('a') })
    });
    layout.ok_or_else(|| "it lacks a geometry that is supported".into())
}

/// The first `count` values in braces. Three are written as four.
fn leading<'o, 't>(operand: &'o Operand<'t>, count: usize) -> Result<&'o [Operand<'t>]> {
    let items =
        if let Operand::List(items) = operand { items } else { std::slice::from_ref(operand) };
    items.get(..count).ok_or_else(|| format!("expected {count} values in braces"))
}

impl<'c, 'a: 'c> Builder<'c, 'a> {
    /// The handle, layer and coordinates in `[handle, {...}]`.
    fn image_place(&mut self, operand: &Operand, layout: Layout, ty: Ty) -> Result<Sources> {
        let Operand::Address(inner) = operand else { return Err(MISFIT.into()) };
        let [handle, coordinates] = &inner[..] else { return Err(MISFIT.into()) };
        let items = leading(coordinates, usize::from(layout.layered) + layout.axes())?;
        let (layer, along_axes) = items.split_at(layout.layered.into());
        let typed = layer.iter().map(|item| (item, Ty::U32));
        let typed = typed.chain(along_axes.iter().map(|item| (item, ty)));
        let typed = [(handle, Ty::U64)].into_iter().chain(typed);
        typed.map(|(item, ty)| self.source(item, ty)).collect()
    }

    pub fn read_texture(&mut self, decoded: &mut Decoded) -> Result {
        let modifiers = &mut decoded.modifiers;
        let (mut layout, detail) = (layout(modifiers)?, modifiers.parse().unwrap_or(Detail::Base));
        let channel = modifiers.find(|word| ["r", "g", "b", "a"].iter().position(|it| *it == word));
        let ((result, count), coordinate) = (vector_type(modifiers)?, modifiers.ty()?);
        let kind = match (decoded.name, channel, coordinate, layout.geometry) {
            _ if count * result.bits() as usize != if is_half(result) { 64 } else { 128 } => {
                return Err("its type is not valid here".into());
            }
            // The hardware's choice of level is up to two away from what the derivatives give.
            ("tex", None, _, Geometry::Cube) if detail == Detail::Gradients => {
                return Err("gradients on a cubemap are not supported".into());
            }
            ("tex", None, Ty::F32, _) => ReadKind::Sample,
            ("tex", None, Ty::S32, shape)
                if shape != Geometry::Cube && detail != Detail::Gradients =>
            {
                ReadKind::Fetch
            }
            ("tld4", Some(channel), Ty::F32, Geometry::Plane | Geometry::Cube) => {
                ReadKind::Gather(channel as u8)
            }
            _ => return Err(UNSUPPORTED.into()),
        };
        if (kind, layout) == (ReadKind::Fetch, Layout { geometry: Geometry::Line, layered: false })
        {
            layout.geometry = Geometry::Buffer;
        }
        let [target, place, rest @ ..] = decoded.operands else { return Err(MISFIT.into()) };
        let mut sources = self.image_place(place, layout, coordinate)?;
        let has_offsets = self.refinements(rest, (layout, detail), coordinate, &mut sources)?;
        let site = self.place(Space::Global, 0).site;
        let op = Op::Image(ImageOp::Read(Read { layout, kind, detail, has_offsets, site }));
        self.assign_channels(target, op, (result, count), &sources)
    }

    /// Adds the sources that follow the coordinates, and says whether offsets are among them.
    fn refinements(
        &mut self,
        operands: &[Operand],
        (layout, detail): (Layout, Detail),
        coordinate: Ty,
        sources: &mut Sources,
    ) -> Result<bool> {
        let axes = layout.axes();
        let mut expected = match detail {
            Detail::Base => vec![],
            Detail::Given => vec![(1, coordinate)],
            Detail::Gradients => vec![(axes, Ty::F32); 2],
        };
        let has_offsets = matches!(operands.get(expected.len()), Some(Operand::List(_)));
        expected.extend(has_offsets.then_some((axes, Ty::S32)));
        match operands.len().cmp(&expected.len()) {
            std::cmp::Ordering::Less => return Err(MISFIT.into()),
            std::cmp::Ordering::Greater => return Err("depth comparison is not supported".into()),
            std::cmp::Ordering::Equal => {}
        }
        for (operand, (count, ty)) in operands.iter().zip(expected) {
            for item in leading(operand, count)? {
                sources.push(self.source(item, ty)?);
            }
        }
        Ok(has_offsets)
    }

    /// Emits a read of four channels into `target`, which holds words or halves.
    fn assign_channels(
        &mut self,
        target: &Operand,
        op: Op,
        (ty, count): (Ty, usize),
        sources: &[Source],
    ) -> Result {
        let (target, resident) = match target {
            Operand::Flagged(target, flag) => (&**target, Some(Operand::Name(flag, 0))),
            _ => (target, None),
        };
        let targets = self.destinations(target, ty, count)?;
        if is_half(ty) {
            let singles = self.context.new_words(4)?;
            self.emit(op, Ty::U32, &singles, sources);
            let convert = Op::Float(FloatOp::Convert, FloatMode::default());
            for (&target, singles) in targets.iter().zip(singles.chunks(4 / count)) {
                let mut halves = Sources::new();
                for &single in singles {
                    let half =
                        self.compute(convert, Ty::F16, &[Source::register(single, Ty::F32)])?;
                    halves.push(half.read_as(Ty::U16));
                }
                let join = if count == 4 { IntOp::Move } else { IntOp::Pack };
                self.emit(Op::Int(join), bits_of(ty), &[target], &halves);
            }
        } else {
            self.emit(op, bits_of(ty), &targets, sources);
        }
        // There are no sparse arrays, so every texel is resident.
        let yes = [Source::constant(1, Ty::Pred)];
        resident.map_or(Ok(()), |flag| self.assign(&flag, Op::Int(IntOp::Move), Ty::Pred, &yes))
    }

    pub fn access_surface(&mut self, decoded: &mut Decoded) -> Result {
        let modifiers = &mut decoded.modifiers;
        let layout = layout(modifiers)?;
        if !modifiers.has("b") || layout.geometry == Geometry::Cube {
            return Err(UNSUPPORTED.into());
        }
        modifiers.ignore(|word| matches!(word, "ca" | "cg" | "cs" | "cv" | "wb" | "wt"));
        let ((ty, count), boundary) =
            (vector_type(modifiers)?, modifiers.require("a boundary mode")?);
        let bytes = ty.bytes() as u8 * count as u8;
        if ty != Ty::integer(ty.bits(), false) || bytes > 16 {
            return Err("its type is not valid here".into());
        }
        let ([first, second], is_store) = (decoded.exactly()?, decoded.name == "sust");
        let place = self.image_place(if is_store { first } else { second }, layout, Ty::S32)?;
        let found =
            [self.context.new_register(Class::Wide)?, self.context.new_register(Class::Pred)?];
        self.emit(Op::Image(ImageOp::Locate { layout, bytes, boundary }), Ty::U64, &found, &place);
        let (mut sources, place) = (Sources::new(), self.place(Space::Global, 0));
        sources.push(Source::register(found[0], Ty::U64));
        let (op, targets) = if is_store {
            sources.extend(self.elements(second, ty, count)?);
            (Op::Store(place), Registers::new())
        } else {
            (Op::Load(place), self.destinations(first, ty, count)?)
        };
        for &reg in targets.iter() {
            self.emit(Op::Int(IntOp::Move), ty, &[reg], &[word(0)]);
        }
        self.only_if(Source::register(found[1], Ty::Pred), false, |builder| {
            builder.emit(op, ty, &targets, &sources);
            Ok(())
        })
    }

    /// NVIDIA's driver, too, answers nothing but sizes about an object.
    pub fn query_image(&mut self, decoded: &mut Decoded) -> Result {
        let Decoded { name, modifiers, operands } = decoded;
        let axis =
            modifiers.find(|word| ["width", "height", "depth"].iter().position(|it| *it == word));
        let (axis, ty) = (axis.ok_or(UNSUPPORTED)? as u8, modifiers.integer_type()?);
        let (target, inner, level) = match (*operands, modifiers.has("level")) {
            ([target, Operand::Address(inner)], false) => (target, inner, word(0)),
            ([target, Operand::Address(inner), level], true) => {
                (target, inner, self.source(level, Ty::U32)?)
            }
            _ => return Err(MISFIT.into()),
        };
        let mut sources = self.sources(inner, &[Ty::U64])?;
        sources.push(level);
        let op = ImageOp::Size { axis, of_surface: *name == "suq" };
        self.assign(target, Op::Image(op), ty, &sources)
    }
}

fn is_half(ty: Ty) -> bool {
    matches!(ty, Ty::F16 | Ty::F16x2)
}
