//! Where a window's boundaries lie.

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::time::Span;

const MAX_OVERLAP: i64 = 10_000;
const MAX_FILLED_WINDOWS: i64 = 100_000;
const SHORTEST_MONTH: Span = Span::DAY.times(28);
/// The first day of 1970 was a Thursday.
const UNTIL_MONDAY: Span = Span::DAY.times(4);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Grid(GridShape),
    Sliding(Span),
    Session(Span),
}

/// Tumbling where `every` is `size`, otherwise hopping. With a zone, both are whole days, or `every` divides both a day and `size`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GridShape {
    pub size: Span,
    pub every: Span,
    pub zone: Option<String>,
    pub offset: Option<Span>,
    /// If a window is so many calendar months, `size` and `every` are only its shortest length.
    pub months: Option<u8>,
    pub fill: Option<Span>,
}

/// The size of a tumbling window.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub enum Period {
    Fixed(Span),
    Week,
    Months(u8),
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Period, String> {
        Ok(match text.trim().to_lowercase().as_str() {
            "week" => Period::Week,
            "month" => Period::Months(1),
            "quarter" => Period::Months(3),
            "year" => Period::Months(12),
            _ => Period::Fixed(
                text.parse()
                    .map_err(|cause| format!("{cause}; it can also be \"week\", \"month\", \"quarter\" or \"year\""))?,
            ),
        })
    }
}

impl GridShape {
    pub fn tumbling(period: Period) -> GridShape {
        let (size, offset, months) = match period {
            Period::Fixed(size) => (size, None, None),
            Period::Week => (Span::DAY.times(7), Some(UNTIL_MONDAY), None),
            Period::Months(count) => (SHORTEST_MONTH.times(count.into()), None, Some(count)),
        };
        GridShape { size, every: size, offset, months, ..GridShape::default() }
    }

    pub(super) fn shift(&mut self, offset: Span) -> Result<(), String> {
        let limit = if self.months.is_some() { SHORTEST_MONTH } else { self.every };
        if offset >= limit {
            return Err(format!("`offset` must be less than {limit}, which is how far apart two windows can begin"));
        }
        self.offset = Some(self.offset.unwrap_or_default() + offset);
        Ok(())
    }

    fn check(&self) -> Result<(), String> {
        let &GridShape { size, every, ref zone, months, fill, .. } = self;
        let divides = |part: Span, whole: Span| whole.millis() % part.millis() == 0;
        let suits_zones =
            divides(Span::DAY, every) && divides(Span::DAY, size) || divides(every, Span::DAY) && divides(every, size);
        Err(match (zone, fill) {
            _ if every > size => {
                "`every` is longer than `size`, so some events would be in no window; swap them".into()
            }
            _ if size > every.times(MAX_OVERLAP) => {
                format!("each event would be in more than {MAX_OVERLAP} windows; make `every` longer")
            }
            _ if months == Some(0) => "a window has at least one month".into(),
            (Some(_), _) if !suits_zones => {
                "`time_zone` aligns whole days, and lengths that divide a day, such as \"1h\"; choose one of those, \
                 with a `size` that is a multiple of `every`, or remove `time_zone`"
                    .into()
            }
            (Some(zone), _) if TimeZone::get(zone).is_err() => {
                format!("this build does not know the time zone {zone:?}")
            }
            (_, Some(fill)) if fill < every => {
                format!("`fill` is shorter than {every}, so no empty window would end within it; make it longer")
            }
            (_, Some(fill)) if fill > every.times(MAX_FILLED_WINDOWS) => {
                format!("`fill` would send more than {MAX_FILLED_WINDOWS} empty windows for a key; make it shorter")
            }
            _ => return Ok(()),
        })
    }
}

impl Shape {
    pub fn check(&self) -> Result<(), String> {
        match self {
            Shape::Grid(GridShape { every: length, .. }) | Shape::Sliding(length) | Shape::Session(length)
                if *length <= Span::ZERO =>
            {
                Err("a window's length must be more than \"0s\"".into())
            }
            Shape::Grid(grid) => grid.check(),
            Shape::Sliding(_) | Shape::Session(_) => Ok(()),
        }
    }
}
