//! A map from each key to a set of values. Most keys have one or two, so a set is a sorted `Vec`: a `BTreeSet` would
//! allocate room for eleven.

use std::{borrow::Borrow, collections::HashMap, hash::Hash};

#[derive(Debug)]
pub struct MultiMap<K, V>(HashMap<K, Vec<V>>);

impl<K, V> Default for MultiMap<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq, V: Ord> MultiMap<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        let values = self.0.entry(key).or_default();
        if let Err(position) = values.binary_search(&value) {
            values.reserve_exact(1);
            values.insert(position, value);
        }
    }

    pub fn remove(&mut self, key: &K, value: &V) {
        let Some(values) = self.0.get_mut(key) else { return };
        if let Ok(position) = values.binary_search(value) {
            values.remove(position);
        }
        if values.is_empty() {
            self.0.remove(key);
        }
    }

    /// Returns the key's values, sorted.
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> &[V]
    where
        K: Borrow<Q>,
    {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }
}
