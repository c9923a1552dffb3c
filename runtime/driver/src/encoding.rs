//! Serde for the few foreign types in what the driver and its users tell each other.

use egpusim_spec::host::BusAddr;
use egpusim_spec::port::Bdf;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Serialize, Deserialize)]
#[serde(remote = "BusAddr")]
pub struct BusAddress(pub u64);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Bdf")]
pub struct FunctionAddress(pub u16);

pub mod throttle {
    use egpusim_spec::nvidia::sensors::Throttle;

    use super::*;

    pub fn serialize<S: Serializer>(reasons: &Throttle, out: S) -> Result<S::Ok, S::Error> {
        reasons.bits().serialize(out)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Throttle, D::Error> {
        u16::deserialize(input).map(Throttle::from_bits_truncate)
    }
}

pub mod constants {
    use egpusim_spec::program::DriverConstants;
    use serde::de::Error;
    use zerocopy::{FromBytes, IntoBytes};

    use super::*;

    pub fn serialize<S: Serializer>(value: &DriverConstants, out: S) -> Result<S::Ok, S::Error> {
        value.as_bytes().serialize(out)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<DriverConstants, D::Error> {
        DriverConstants::read_from_bytes(&Vec::deserialize(input)?).map_err(Error::custom)
    }
}

pub mod shared {
    use std::rc::Rc;

    use super::*;

    pub fn serialize<T, S>(value: &Rc<T>, out: S) -> Result<S::Ok, S::Error>
    where
        T: Serialize + ?Sized,
        S: Serializer,
    {
        T::serialize(value, out)
    }

    pub fn deserialize<'a, T: ?Sized, D: Deserializer<'a>>(input: D) -> Result<Rc<T>, D::Error>
    where
        Box<T>: Deserialize<'a>,
    {
        Box::<T>::deserialize(input).map(Rc::from)
    }
}
