//! What follows from a window's values: its formulas, and which alerts hold.

use compact_str::CompactString;
use smallvec::SmallVec;

use super::WindowRules;
use crate::config::{ComputedFields, Filter, Function, PortableExpression, TimeSettings};
use crate::event::{FieldExtractor, Json, Predicate};

const NULL: &str = "null";

/// These are the names of the alerts that stand for one window. It is boxed, because most windows have none.
pub type Raised = Option<Box<SmallVec<CompactString, 1>>>;

#[derive(Clone, Debug, PartialEq)]
pub struct AlertChange {
    pub alert: CompactString,
    pub is_raised: bool,
}

/// A window's expressions, compiled. They read its values as others read an event.
pub struct Derived {
    formulas: FieldExtractor,
    /// Each formula among the values, in their order, has its place among the formulas here.
    places: Vec<usize>,
    alerts: Vec<(String, PortableExpression)>,
    conditions: Vec<Predicate>,
    judged: FieldExtractor,
    aggregates: String,
}

impl Derived {
    pub fn new(rules: &WindowRules) -> Derived {
        let (times, mut judged) = (TimeSettings::default(), FieldExtractor::default());
        let formulas = rules.formulas.iter().map(|(name, formula)| (name.clone(), formula.expression.clone()));
        let condition = |(_, when): &(_, PortableExpression)| {
            Predicate::new(&Filter::Expression(when.expression.clone()), &times, &mut judged)
        };
        let place = |(quoted, _): &(String, _)| {
            rules.formulas.iter().position(|(name, _)| Json(quoted).text().is_ok_and(|text| text == name.path()))
        };
        Derived {
            places: rules.values.iter().filter_map(place).collect(),
            formulas: FieldExtractor::computing(&ComputedFields(formulas.collect()), &times),
            alerts: rules.alerts.clone(),
            conditions: rules.alerts.iter().map(condition).collect(),
            judged,
            aggregates: String::new(),
        }
    }

    /// Alerts can change under one definition, and formulas cannot.
    pub fn is_for(&self, rules: &WindowRules) -> bool {
        self.alerts == rules.alerts
    }

    /// Replaces `to` with the JSON object of values. `write` appends each aggregate by its index.
    #[inline]
    pub fn write_values(
        &mut self,
        rules: &WindowRules,
        to: &mut String,
        mut write: impl FnMut(usize, Function, &mut String),
    ) {
        let mut gaps = SmallVec::<usize, 4>::new();
        to.clear();
        for (index, (name, function)) in rules.values.iter().enumerate() {
            to.extend([if index == 0 { "{" } else { "," }, name, ":"]);
            if *function == Function::Formula {
                gaps.push(to.len());
                to.push_str(NULL);
            } else {
                write(index, *function, to);
            }
        }
        to.push('}');
        if !gaps.is_empty() {
            self.fill_in(&gaps, to);
        }
    }

    fn fill_in(&mut self, gaps: &[usize], values: &mut String) {
        std::mem::swap(values, &mut self.aggregates);
        values.clear();
        let (event, mut copied) = (self.formulas.pick(&self.aggregates, None).ok(), 0);
        for (place, gap) in self.places.iter().copied().zip(gaps) {
            let value = event.as_ref().and_then(|event| event.computed(place));
            values.extend([&self.aggregates[copied..*gap], value.map_or(NULL, |json| json.0)]);
            copied = gap + NULL.len();
        }
        values.push_str(&self.aggregates[copied..]);
    }

    /// An alert that these rules lack stays as it is, since in a rolling restart the next message may have it.
    pub fn judge(&mut self, values: &str, raised: &mut Raised, changes: &mut Vec<AlertChange>) {
        let Some(event) = (!self.alerts.is_empty()).then(|| self.judged.pick(values, None).ok()).flatten() else {
            return;
        };
        for ((alert, _), condition) in self.alerts.iter().zip(&self.conditions) {
            let place = raised.as_ref().and_then(|names| names.iter().position(|name| name == alert));
            match (condition.passes(&event), place) {
                (true, None) => raised.get_or_insert_default().push(alert.into()),
                (false, Some(place)) => drop(raised.get_or_insert_default().remove(place)),
                _ => continue,
            }
            changes.push(AlertChange { alert: alert.into(), is_raised: place.is_none() });
        }
        raised.take_if(|names| names.is_empty());
    }
}
