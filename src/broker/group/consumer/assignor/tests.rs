use uuid::Uuid;

use super::*;
use crate::base::types::TopicId;

fn topics(counts: impl IntoIterator<Item = (u128, u32)>) -> TopicSizes {
    counts.into_iter().map(|(id, count)| (TopicId(Uuid::from_u128(id)), count)).collect()
}

/// `members` holds each one's subscription and previous share. Checks that the result is valid.
fn assign(
    assignor: Assignor,
    subscriptions: &[TopicSizes],
    members: &[(usize, Partitions)],
) -> Vec<Partitions> {
    let subscribers: Vec<_> = (members.iter())
        .map(|(subscription, previous)| Subscriber { subscription: *subscription, previous })
        .collect();
    let shares = assignor.assign(subscriptions, &subscribers);

    let mut wanted = Partitions::new();
    for ((subscription, _), share) in members.iter().zip(&shares) {
        let topics = &subscriptions[*subscription];
        assert!(share.iter().all(|id| topics.contains_key(&id.topic)));
        for (&topic, &count) in topics {
            wanted.extend((0..count).map(|index| PartitionId { topic, index }));
        }
    }
    let mut given: Vec<_> = shares.iter().flatten().copied().collect();
    given.sort();
    assert_eq!(given, Vec::from_iter(wanted), "each partition has one owner");
    shares
}

fn indexes(shares: &[Partitions]) -> Vec<Vec<u32>> {
    shares.iter().map(|share| share.iter().map(|id| id.index).collect()).collect()
}

#[test]
fn range_divides_equal_topics_alike_and_gives_the_first_members_the_remainder() {
    let members = vec![(0, Partitions::new()); 3];

    let shares = assign(Assignor::Range, &[topics([(1, 5), (2, 5), (3, 1)])], &members);

    assert_eq!(indexes(&shares), [vec![0, 1, 0, 1, 0], vec![2, 3, 2, 3], vec![4, 4]]);
}

#[test]
fn uniform_gives_a_new_member_some_of_each_topic() {
    let subscriptions = [topics([(1, 4), (2, 4)])];
    let all = assign(Assignor::Uniform, &subscriptions, &[(0, Partitions::new())]).remove(0);

    let shares = assign(Assignor::Uniform, &subscriptions, &[(0, all), (0, Partitions::new())]);

    assert_eq!(indexes(&shares), [[0, 1, 0, 1], [2, 3, 2, 3]]);
}

#[test]
fn uniform_is_even_and_moves_the_fewest_partitions_when_all_subscribe_alike() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut members = Vec::new();
        let mut counts = [0; 4].map(|_| random.u32(1..12));
        for _ in 0..10 {
            members.retain(|_| random.u8(..5) > 0);
            members.extend(vec![(0, Partitions::new()); random.usize(1..4)]);
            counts[random.usize(..4)] += random.u32(..3);

            let shares = assign(Assignor::Uniform, &[topics((0..).zip(counts))], &members);

            let total = counts.iter().sum::<u32>() as usize;
            let (even, extra) = (total / members.len(), total % members.len());
            assert!(shares.iter().all(|it| (even..=even + 1).contains(&it.len())), "seed {seed}");
            let had = || members.iter().map(|member| member.1.len());
            let most_kept = had().map(|had| had.min(even)).sum::<usize>()
                + had().filter(|&had| had > even).count().min(extra);
            let kept = members.iter().zip(&shares).flat_map(|(old, new)| old.1.intersection(new));
            assert_eq!(kept.count(), most_kept, "seed {seed}");
            members = shares.into_iter().map(|share| (0, share)).collect();
        }
    }
}

#[test]
fn uniform_is_level_and_steady_when_subscriptions_differ() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let counts = [0; 6].map(|_| random.u32(1..20));
        let subscriptions = [0; 5].map(|_| topics((0..).zip(counts).filter(|_| random.bool())));
        let mut members = Vec::new();
        for _ in 0..8 {
            members.retain(|_| random.u8(..5) > 0);
            members.extend([0; 2].map(|_| (random.usize(..5), Partitions::new())));
            members[0].0 = random.usize(..5);
            assign(Assignor::Range, &subscriptions, &members);

            let shares = assign(Assignor::Uniform, &subscriptions, &members);

            members.iter_mut().zip(&shares).for_each(|(member, share)| member.1 = share.clone());
            for (subscription, light) in &members {
                let mut spare = shares.iter().filter(|it| it.len() >= light.len() + 2).flatten();
                let topics = &subscriptions[*subscription];
                assert!(!spare.any(|id| topics.contains_key(&id.topic)), "seed {seed}");
            }
            assert_eq!(assign(Assignor::Uniform, &subscriptions, &members), shares, "seed {seed}");
        }
    }
}
