//! A deque that holds a lone element in place. Most keys have one open window, which then costs no look-up in memory.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize, Serializer};

#[derive(Deserialize)]
#[serde(from = "VecDeque<T>")]
pub enum ShortDeque<T> {
    One(T),
    Any(VecDeque<T>),
}

use ShortDeque::{Any, One};

impl<T> Default for ShortDeque<T> {
    fn default() -> ShortDeque<T> {
        Any(VecDeque::new())
    }
}

impl<T> From<VecDeque<T>> for ShortDeque<T> {
    fn from(mut all: VecDeque<T>) -> ShortDeque<T> {
        let is_alone = all.len() == 1;
        all.pop_front_if(|_| is_alone).map_or(Any(all), One)
    }
}

impl<T: Serialize> Serialize for ShortDeque<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            One(only) => std::slice::from_ref(only).serialize(to),
            Any(all) => all.serialize(to),
        }
    }
}

impl<T> ShortDeque<T> {
    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        match self {
            One(only) => (index == 0).then_some(only),
            Any(all) => all.get(index),
        }
    }

    #[inline]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        match self {
            One(only) => (index == 0).then_some(only),
            Any(all) => all.get_mut(index),
        }
    }

    #[inline]
    pub fn partition_point(&self, is_before: impl Fn(&T) -> bool) -> usize {
        match self {
            One(only) => is_before(only).into(),
            Any(all) => all.partition_point(is_before),
        }
    }

    pub fn insert(&mut self, index: usize, element: T) {
        match self {
            Any(all) if all.is_empty() => *self = One(element),
            Any(all) => all.insert(index, element),
            One(_) => {
                let only = self.remove(0).expect("there is one");
                *self = Any(if index == 0 { [element, only] } else { [only, element] }.into());
            }
        }
    }

    #[inline]
    pub fn remove(&mut self, index: usize) -> Option<T> {
        match self {
            Any(all) => all.remove(index),
            One(_) if index > 0 => None,
            One(_) => {
                if let One(only) = std::mem::take(self) {
                    Some(only)
                } else {
                    None
                }
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        (0..).map_while(|index| self.get(index))
    }

    /// What it takes outside itself, apart from what its elements hold.
    pub fn heap_bytes(&self) -> usize {
        if let Any(all) = self { all.capacity() * size_of::<T>() } else { 0 }
    }
}
