//! A store in memory, on the simulated clock. It delays requests, fails them, and completes writes
//! that it has reported as failed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;

use super::{Cause, Fault, Put, Reply, Store};
use crate::runtime::io;

#[derive(Default)]
pub struct State {
    pub objects: BTreeMap<String, Bytes>,
    /// The percentage of requests that fail.
    pub failure_rate: u64,
    pub max_delay: Duration,
    /// The writes that were reported as failed, and may yet arrive.
    pub late: Vec<(String, Bytes)>,
    pub requests: u64,
    pub late_writes: u64,
}

#[derive(Clone, Default)]
pub struct SimulatedStore(Arc<Mutex<State>>);

impl State {
    pub fn complete_late_write(&mut self, place: usize) {
        let (key, bytes) = self.late.swap_remove(place);
        self.objects.entry(key).or_insert(bytes);
        self.late_writes += 1;
    }
}

impl SimulatedStore {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// `serve` is told whether the request is to fail.
    fn run<T: 'static>(
        &self,
        serve: impl FnOnce(&mut State, bool) -> Result<T, Fault> + 'static,
    ) -> Reply<T> {
        let (this, max_delay) = (self.clone(), self.state().max_delay);
        let travel = move || io::sleep(max_delay.mul_f64((io::random() % 500) as f64 / 1000.0));
        let request = async move {
            travel().await;
            let outcome = {
                let state = &mut *this.state();
                state.requests += 1;
                if !state.late.is_empty() && io::random().is_multiple_of(8) {
                    state.complete_late_write(io::random() as usize % state.late.len());
                }
                let fails = io::random() % 100 < state.failure_rate;
                let outcome = serve(state, fails);
                if fails {
                    Err(Cause::Unavailable.because("the store answers 503"))
                } else {
                    outcome
                }
            };
            travel().await;
            outcome
        };
        request.boxed_local()
    }
}

impl Store for SimulatedStore {
    fn get(&self, key: String, range: Option<Range<u64>>) -> Reply<Bytes> {
        self.run(move |state, _| {
            let bytes =
                state.objects.get(&key).ok_or(Cause::NotFound.because(format!("no {key}")))?;
            Ok(range.map_or(bytes.clone(), |it| bytes.slice(it.start as usize..it.end as usize)))
        })
    }

    fn put(&self, key: String, parts: Vec<Bytes>, mode: Put) -> Reply<()> {
        self.run(move |state, fails| {
            let bytes = Bytes::from(parts.concat());
            match state.objects.get(&key) {
                Some(_) if mode == Put::IfAbsent => return Err(Cause::Exists.because("it exists")),
                Some(old) => assert_eq!(*old, bytes, "{key} is used twice"),
                None if !fails => drop(state.objects.insert(key, bytes)),
                None => state.late.extend(io::random().is_multiple_of(2).then_some((key, bytes))),
            }
            Ok(())
        })
    }

    fn list(&self, folder: String) -> Reply<Vec<String>> {
        self.run(move |state, _| {
            let folder = folder + "/";
            let names =
                state.objects.range(folder.clone()..).map_while(|it| it.0.strip_prefix(&folder));
            Ok(names.map(str::to_owned).collect())
        })
    }

    fn delete(&self, keys: Vec<String>) -> Reply<()> {
        self.run(move |state, fails| {
            let done = if fails { keys.len() / 2 } else { keys.len() };
            keys[..done].iter().for_each(|key| drop(state.objects.remove(key)));
            Ok(())
        })
    }

    fn prepare(&self, _: Vec<String>) -> Reply<()> {
        self.run(|_, _| Ok(()))
    }
}
