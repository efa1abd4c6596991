//! Clients that come, go, lag and lose answers, while topics change and the broker restarts.

use super::*;

const NAMES: [&str; 3] = ["t", "u", "v"];

struct Client {
    /// All that it sends, every time.
    beat: Heartbeat,
    told: Partitions,
}

impl Client {
    fn owned(&self) -> &Partitions {
        self.beat.owned.as_ref().unwrap()
    }

    /// A slow client takes new partitions at once, and keeps the revoked ones for now.
    fn heartbeat(&mut self, world: &mut World, loses_answer: bool, is_slow: bool) {
        match world.send(self.beat.clone()) {
            _ if loses_answer => {}
            Ok(outcome) => {
                self.beat.epoch = outcome.epoch;
                self.told = outcome.assignment.expect("a full request gets a full answer");
            }
            Err(FencedMemberEpoch) => {
                (self.beat.epoch, self.beat.owned) = (Epoch::JOIN, Some(Partitions::new()));
                self.told.clear();
            }
            Err(error) => panic!("{error}"),
        }
        self.beat.owned = Some(if is_slow { self.owned() | &self.told } else { self.told.clone() });
    }
}

fn run(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut world = World::consumers(6);
    let mut clients = Vec::<Client>::new();
    for step in 0..300 {
        let chosen = random.usize(..clients.len().max(1));
        let names = Some(NAMES.into_iter().filter(|_| random.bool()).map(String::from).collect());
        match random.u8(..20) {
            action if clients.is_empty() || (action < 2 && clients.len() < MAX_SIZE) => {
                let assignor = (seed % 3 == 1).then_some(Assignor::Range);
                let beat = Heartbeat { names, assignor, ..join(&step.to_string()) };
                let mut client = Client { beat, told: Partitions::new() };
                client.heartbeat(&mut world, random.bool(), false);
                clients.push(client);
            }
            2 if clients.len() > 1 => {
                world.told(beat(&clients.swap_remove(chosen).beat.member_id, -1));
            }
            3 => clients[chosen].beat.names = names,
            4 => world.catalog.set(NAMES[random.usize(..3)], random.u32(..9)),
            5 => {
                let before = world.describe();
                world.restart();
                let after = world.describe();
                assert_eq!((after.epochs, after.members), (before.epochs, before.members));
            }
            _ => clients[chosen].heartbeat(&mut world, random.u8(..5) == 0, random.bool()),
        }
        let owned: Vec<_> = clients.iter().flat_map(Client::owned).copied().collect();
        assert_eq!(Partitions::from_iter(owned.clone()).len(), owned.len(), "seed {seed}");
    }

    for _ in 0..6 {
        clients.iter_mut().for_each(|client| client.heartbeat(&mut world, false, false));
    }
    assert_eq!(world.describe().state, "Stable", "seed {seed}");
    let subscribed = clients.iter().flat_map(|client| client.beat.names.iter().flatten());
    let wanted: Partitions = (subscribed.filter_map(|name| world.catalog.named(name)))
        .flat_map(|it| (0..it.partitions).map(move |index| PartitionId { topic: it.id, index }))
        .collect();
    let owned: Partitions = clients.iter().flat_map(Client::owned).copied().collect();
    assert_eq!(owned, wanted, "seed {seed}");
}

#[test]
fn no_partition_ever_has_two_owners_and_in_the_end_each_has_one() {
    (0..100).for_each(run);
}
