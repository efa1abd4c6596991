//! A queue's state against a clock and a log of its own, with saves and loads in between.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::position::{Due, Position};
use super::runs::{MemberKey, Run, each_offset};
use super::state::{Now, State, Verdict, Wanted};
use crate::base::record::{Batch, DELIVER_AT, Record, Rules};
use crate::base::types::{LeaderEpoch, Offset, Timestamp, TopicConfig};
use crate::settings::{Settings, ShareSettings};

struct World {
    state: State,
    now: Now,
    log: Vec<Batch>,
    index: BTreeSet<Due>,
    saved: BTreeMap<u8, Vec<u8>>,
}

fn member(number: usize) -> MemberKey {
    MemberKey::of(&number.to_string())
}

impl World {
    fn new(change: impl FnOnce(&mut ShareSettings)) -> World {
        let mut settings = Settings::standard().groups.share;
        change(&mut settings);
        let state = State::new(settings, Position::default(), Vec::new(), false);
        let (log, index, saved) = Default::default();
        World { state, now: Now { instant: Instant::now(), wall: Timestamp(0) }, log, index, saved }
    }

    /// Each record is a key and the time when it is due, or 0.
    fn produce(&mut self, records: impl IntoIterator<Item = (usize, i64)>) {
        let record = |(key, due): (usize, i64)| match Record::new("").with_key(key.to_string()) {
            record if due == 0 => record,
            record => record.with_header(DELIVER_AT, due.to_string()),
        };
        let rules = Rules::of(&TopicConfig::with([]).unwrap(), self.now.wall);
        let mut batch =
            Batch::of(&Vec::from_iter(records.into_iter().map(record)), &rules).unwrap();
        batch.header.assign(self.state.position.next, LeaderEpoch(0));
        self.index.extend(self.state.intake().take_in(&batch, self.now.wall).unwrap());
        self.log.push(batch);
    }

    fn pass(&mut self, millis: u64) {
        self.now.instant += Duration::from_millis(millis);
        self.now.wall.0 += millis as i64;
        self.state.on_time(self.now);
        while self.index.first().is_some_and(|it| it.time <= self.now.wall) {
            self.state.intake().on_due(self.index.pop_first().unwrap());
        }
    }

    fn fetch(&mut self, number: usize, records: i64) -> Vec<i64> {
        let mut wanted =
            Wanted { records, bytes: 1, min_bytes: 0, whole_batches: false, is_first: true };
        let acquired = self.state.acquire(member(number), &mut wanted, self.now.instant, |_| None);
        acquired.iter().flat_map(|it| each_offset(&it.offsets)).map(|it| it.0).collect()
    }

    fn answer(&mut self, number: usize, offsets: &[i64], verdict: Verdict) -> bool {
        let all = Vec::from_iter(offsets.iter().map(|&it| (Offset(it)..Offset(it + 1), verdict)));
        self.state.acknowledge(member(number), &all, false, self.now).is_ok()
    }

    fn save(&mut self) {
        for (number, bucket) in self.state.open.runs.take_unsaved() {
            self.saved.remove(&number);
            self.saved.extend(bucket.map(|it| (number, it)));
        }
    }

    fn reload(&mut self, keeps_locks: bool) {
        self.save();
        let (settings, position) = (self.state.settings.clone(), self.state.position.clone());
        let locked_until = self.now.instant + settings.lock;
        let runs = self.saved.values().flat_map(|it| Run::decode(it, locked_until).unwrap());
        self.state = State::new(settings, position, runs.collect(), keeps_locks);
        self.index.clear();
        for batch in &self.log {
            let unread = self.state.open.unread();
            if !unread.is_empty() && unread.start < batch.header.next_offset() {
                self.index.extend(self.state.intake().take_in_again(batch).unwrap());
            }
        }
        assert!(self.state.open.unread().is_empty());
    }
}

#[test]
fn acknowledgements_count_all_or_not_at_all() {
    let mut world = World::new(|_| ());
    world.produce([(0, 0); 4]);
    assert_eq!((world.fetch(0, 2), world.fetch(1, 9)), (vec![0, 1], vec![2, 3]));

    assert!(!world.answer(0, &[1, 2], Verdict::Accept));
    assert!(world.answer(0, &[1], Verdict::Accept));
    assert!(!world.answer(0, &[1], Verdict::Accept));
    world.pass(20_000);
    assert!(world.answer(1, &[3], Verdict::Renew));
    world.pass(10_000);
    assert_eq!(world.fetch(2, 9), [0, 2]);
}

#[test]
fn the_wait_doubles_up_to_its_limit_outside_the_window() {
    let mut world = World::new(|it| {
        (it.backoff, it.max_backoff, it.window) =
            (Duration::from_secs(1), Duration::from_secs(3), 1)
    });
    world.produce([(0, 0); 4]);
    assert_eq!(world.fetch(0, 9), [0]);
    for (other, wait) in [(1, 1000), (2, 2000), (3, 3000)] {
        assert!(world.answer(0, &[0], Verdict::Release));
        world.pass(wait - 1);
        assert_eq!(world.fetch(0, 9), [other]);
        assert!(world.answer(0, &[other], Verdict::Accept));
        world.pass(1);
        assert_eq!(world.fetch(0, 9), [0]);
    }
}

#[test]
fn a_record_that_crashes_its_consumers_dies_alone() {
    for limit in [2, 5] {
        let (mut world, mut accepted) = (World::new(|it| it.max_deliveries = limit), 0);
        world.produce([(0, 0); 100]);
        while world.state.runs().totals().ready > 0 {
            match world.fetch(0, 500) {
                offsets if offsets.contains(&40) => {
                    world.state.release_all(member(0), world.now.wall)
                }
                offsets => {
                    accepted +=
                        offsets.len() * usize::from(world.answer(0, &offsets, Verdict::Accept))
                }
            }
            world.pass(4000);
        }
        assert_eq!((accepted, world.state.runs().totals().dying), (99, 1));
    }
}

#[test]
fn a_member_that_fetches_ahead_gets_nothing_beside_a_last_attempt() {
    let mut world = World::new(|it| it.max_deliveries = 2);
    world.produce([(0, 0); 4]);
    assert_eq!((world.fetch(0, 2), world.fetch(1, 1)), (vec![0, 1], vec![2]));
    world.state.release_all(member(0), world.now.wall);

    assert_eq!(
        [1, 0, 0, 2, 2].map(|it| world.fetch(it, 9)),
        [vec![], vec![0], vec![], vec![1], vec![]]
    );
    assert!(world.answer(0, &[0], Verdict::Accept));
    assert_eq!(world.fetch(0, 9), [3]);
}

#[test]
fn each_member_has_its_part_of_the_window() {
    let mut world = World::new(|_| ());
    world.produce([(0, 0); 3000]);
    world.state.sharers = 200;
    assert!((0..200).all(|number| world.fetch(number, 500).len() == 10));
    assert_eq!(world.fetch(0, 500), [0; 0]);
}

#[test]
fn a_record_that_waits_does_not_make_the_state_grow() {
    let mut world = World::new(|_| ());
    world.produce([(0, 86_400_000)]);
    for _ in 0..1000 {
        world.produce([(0, 0), (0, world.now.wall.0 + 5)]);
        world.pass(10);
        let offsets = world.fetch(0, 9);
        assert!(offsets.len() == 2 && world.answer(0, &offsets, Verdict::Accept));
    }
    world.reload(false);

    assert_eq!((world.saved.len(), world.state.first_unfinished()), (0, Offset(0)));
    assert!(postcard::to_allocvec(&world.state.position).unwrap().len() < 40);
    world.pass(86_400_000);
    assert_eq!(world.fetch(0, 9), [0]);
}

#[test]
fn what_leaves_the_log_is_counted_and_holds_up_no_key() {
    let mut world = World::new(|it| it.key_order = true);
    world.produce([(7, 5000)]);
    world.produce([(7, 0), (7, 0)]);
    assert_eq!(world.fetch(0, 9), [0; 0]);

    world.log[0] = world.log[0].retain(|_| false).unwrap();
    world.reload(false);

    assert_eq!((world.fetch(0, 9), world.state.position.removed), (vec![1], 1));
}

#[test]
fn every_record_is_finished_once_on_time_and_in_the_order_of_its_key() {
    for seed in 0..60 {
        let (mut random, is_ordered) = (fastrand::Rng::with_seed(seed), seed % 2 == 0);
        let mut world = World::new(|it| {
            (it.key_order, it.window, it.lock) = (is_ordered, 30, Duration::from_secs(1));
            (it.backoff, it.max_deliveries) = (Duration::from_millis(seed % 3 * 50), 1000);
        });
        // Far enough for runs to change their bucket.
        world.state.position.next = Offset(900);
        let (mut open, mut held) =
            (BTreeMap::<i64, (usize, i64)>::new(), [const { Vec::new() }; 3]);
        for step in 0.. {
            let number = random.usize(..3);
            match random.u8(..20) {
                _ if step > 600 && open.is_empty() => break,
                0..3 if step < 600 => {
                    let due = |random: &mut fastrand::Rng| {
                        (world.now.wall.0 + random.i64(-500..4000)).max(0)
                            * i64::from(random.bool())
                    };
                    let records = Vec::from_iter(
                        (0..random.usize(1..9)).map(|_| (random.usize(..9), due(&mut random))),
                    );
                    open.extend((world.state.position.next.0..).zip(records.clone()));
                    world.produce(records);
                }
                3..6 => world.pass(random.u64(..400)),
                6 => world.reload(random.bool()),
                7 => world.save(),
                8..14 => {
                    for offset in world.fetch(number, random.i64(1..9)) {
                        let (key, due) = *open.get(&offset).expect("it is not finished");
                        assert!(due <= world.now.wall.0, "seed {seed}: {offset} is early");
                        assert!(
                            !is_ordered || open.range(..offset).all(|(_, it)| it.0 != key),
                            "seed {seed}"
                        );
                        held[number].push(offset);
                    }
                }
                _ => {
                    for offset in std::mem::take(&mut held[number]) {
                        let verdict =
                            [Verdict::Accept, Verdict::Accept, Verdict::Release][random.usize(..3)];
                        if world.answer(number, &[offset], verdict) && verdict == Verdict::Accept {
                            open.remove(&offset);
                        }
                    }
                }
            }
            let (totals, position) = (world.state.runs().totals(), &world.state.position);
            let counted = totals.ready + totals.acquired + totals.waiting + position.delayed;
            assert_eq!((counted, position.removed), (open.len() as i64, 0), "seed {seed}");
            assert!(totals.acquired <= 30 && step < 50_000, "seed {seed}");
        }
        assert_eq!(world.state.first_unfinished(), world.state.position.next);
    }
}

#[test]
fn workers_that_stop_together_do_not_use_up_a_records_attempts() {
    let mut world = World::new(|_| {});
    world.produce([(0, 0)]);
    for number in 0..30 {
        let held = Vec::from_iter(world.fetch(number, 9).into_iter().map(Offset));
        let released = Vec::from_iter(held.iter().map(|&it| (it..it + 1, Verdict::Release)));
        world.state.acknowledge(member(number), &released, true, world.now).unwrap();
        world.pass(100);
    }
    world.pass(4000);
    assert_eq!(world.fetch(30, 9), [0]);
}

#[test]
fn members_divide_the_keys_that_are_ready() {
    let mut world = World::new(|it| it.key_order = true);
    world.state.sharers = 3;
    world.produce((0..600).map(|it| (it % 6, 0)));
    assert_eq!([0, 1, 2].map(|it| world.fetch(it, 500)), [[0, 1], [2, 3], [4, 5]]);
}
