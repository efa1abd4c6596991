//! What the simulated disk keeps and loses at a power cut.

use std::collections::BTreeSet;

use super::Machine;
use crate::runtime::io::{Access, BLOCK, Buffer, File, file};

/// What `/f` can hold after a power cut, as the distinct bytes in it, over many seeds.
fn outcomes(sync_name: bool, durable: bool) -> BTreeSet<Option<Vec<u8>>> {
    let outcome = |seed| {
        let machine = Machine::new(seed);
        machine.run(async move {
            let file = File::create("/f".as_ref(), Access::Direct).await.unwrap();
            let block = |byte| vec![Buffer::copy_of(&[byte; BLOCK]).freeze()];
            file.write_durably(0, block(1)).await.unwrap();
            if sync_name {
                file::sync_directory("/".as_ref()).await.unwrap();
            }
            match durable {
                true => file.write_durably(0, block(2)).await.unwrap(),
                false => file.write(0, block(2)).await.unwrap(),
            }
        });
        machine.cut_power();
        let contents = machine.run(file::read_all("/f".as_ref())).unwrap().unwrap()?;
        Some(Vec::from_iter(BTreeSet::from_iter(contents.iter().map(|byte| (*byte).min(3)))))
    };
    (0..300).map(outcome).collect()
}

#[test]
fn a_durable_write_always_survives_but_only_if_its_name_was_synced() {
    assert_eq!(outcomes(true, true), BTreeSet::from([Some(vec![2])]));
    assert_eq!(outcomes(false, true), BTreeSet::from([None, Some(vec![2])]));
}

#[test]
fn a_write_that_was_not_durable_can_be_lost_kept_torn_or_garbled() {
    let outcomes = outcomes(true, false);
    for expected in [vec![1], vec![2], vec![1, 2], vec![1, 2, 3]] {
        assert!(outcomes.contains(&Some(expected)), "{outcomes:?}");
    }
}
