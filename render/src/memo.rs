//! What the last answer made of each revision, for as long as its records stay.
//!
//! A reader gives an unchanged record the same address in every read, so addresses are the key.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use model::{Records, TaskRecord};

use crate::filter::Replicas;

pub(crate) struct Memo<T: ?Sized> {
    by_addresses: HashMap<Vec<usize>, Arc<T>>,
    /// While these last, no other record takes the addresses in the keys.
    reserved: Vec<Weak<TaskRecord>>,
}

impl<T: ?Sized> Default for Memo<T> {
    fn default() -> Self {
        Self { by_addresses: HashMap::default(), reserved: Vec::new() }
    }
}

impl<T: ?Sized> Memo<T> {
    /// What `make` gave last time, or gives now, for each of `parts`, which borrow from `records`.
    /// It forgets all else.
    pub fn renew<'a>(
        &mut self,
        records: &Records,
        parts: impl Iterator<Item = &'a [Replicas<'a>]>,
        make: impl Fn(&'a [Replicas<'a>]) -> Arc<T>,
    ) -> Vec<Arc<T>> {
        let last = std::mem::take(self);
        let absent = records.absent.values().map(|last| &last.record);
        self.reserved = records.tasks.iter().chain(absent).map(Arc::downgrade).collect();
        self.by_addresses.reserve(last.by_addresses.len());
        let renewed = parts.map(|part| {
            let key = addresses(part);
            let made = last.by_addresses.get(&key).cloned().unwrap_or_else(|| make(part));
            self.by_addresses.insert(key, made.clone());
            made
        });
        renewed.collect()
    }

    /// Roughly the memory that it holds, if `size` is that of one value.
    pub fn size(&self, size: impl Fn(&T) -> usize) -> usize {
        let values: usize = self.by_addresses.values().map(|it| size(it)).sum();
        values + self.reserved.len() * size_of::<TaskRecord>()
    }
}

fn addresses(part: &[Replicas]) -> Vec<usize> {
    let records = part.iter().flat_map(|it| &it.tasks);
    records.map(|it| std::ptr::from_ref(*it).addr()).collect()
}
