//! A ledger that uses the engine as its write-ahead log: snapshot, replay and trim.
//!
//! ```text
//! cargo run --example ledger -- DIR bank ada 100     # moves 100 from bank to ada
//! cargo run --example ledger -- DIR                  # prints the balances
//! ```
//!
//! A transfer is durable before it is applied. Now and then the balances go to a second log, and
//! only after that are the transfers before them trimmed. So a crash at any point loses nothing.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;

use corelog::{Engine, Log, Offset, Record, Wait};
use serde::{Deserialize, Serialize};

const TRANSFERS_PER_SNAPSHOT: i64 = 100;
/// The one account that may owe.
const BANK: &str = "bank";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Serialize, Deserialize)]
struct Transfer {
    from: String,
    to: String,
    amount: u32,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct State {
    balances: BTreeMap<String, i64>,
    /// The first transfer that the balances lack.
    next: Offset,
}

impl State {
    fn apply(&mut self, Transfer { from, to, amount }: Transfer) {
        *self.balances.entry(from).or_default() -= i64::from(amount);
        *self.balances.entry(to).or_default() += i64::from(amount);
        self.next = self.next + 1;
    }
}

struct Ledger {
    state: State,
    transfers: Log,
    snapshots: Log,
    _engine: Engine,
}

impl Ledger {
    fn open(dir: &Path) -> Result<Ledger> {
        let engine = Engine::open(dir).wait()?;
        if engine.topics().is_empty() {
            // The ledger alone decides when records go.
            engine.create_topic_with("ledger", 2, &[("retention.ms", "-1")]).wait()?;
        }
        let (transfers, snapshots) = (engine.log("ledger", 0)?, engine.log("ledger", 1)?);
        let mut state = match snapshots.bounds().wait()?.end {
            Offset(0) => State::default(),
            end => parse(&snapshots.read(end + -1, 1).wait()?[0].value)?,
        };
        while state.next < transfers.bounds().wait()?.end {
            for record in transfers.read(state.next, 1 << 20).wait()? {
                state.apply(parse(&record.value)?);
            }
        }
        Ok(Ledger { state, transfers, snapshots, _engine: engine })
    }

    fn transfer(&mut self, from: &str, to: &str, amount: u32) -> Result<()> {
        if from != BANK && self.state.balances.get(from).copied().unwrap_or(0) < amount.into() {
            return Err(format!("{from} has less than {amount}").into());
        }
        let transfer = Transfer { from: from.into(), to: to.into(), amount };
        self.transfers.append(&[Record::new(serde_json::to_vec(&transfer)?)]).wait()?;
        self.state.apply(transfer);
        if self.state.next.0 % TRANSFERS_PER_SNAPSHOT == 0 {
            let snapshot =
                self.snapshots.append(&[Record::new(serde_json::to_vec(&self.state)?)]).wait()?;
            self.transfers.trim(self.state.next).wait()?;
            self.snapshots.trim(snapshot.first).wait()?;
        }
        Ok(())
    }
}

fn parse<T: serde::de::DeserializeOwned>(value: &Option<impl AsRef<[u8]>>) -> Result<T> {
    Ok(serde_json::from_slice(value.as_ref().ok_or("a record has no value")?.as_ref())?)
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let ([dir] | [dir, _, _, _]) = &arguments[..] else {
        return Err("give DIR, or DIR FROM TO AMOUNT".into());
    };
    let mut ledger = Ledger::open(dir.as_ref())?;
    if let [_, from, to, amount] = &arguments[..] {
        ledger.transfer(from, to, amount.parse()?)?;
    }
    ledger.state.balances.iter().for_each(|(name, balance)| println!("{name}\t{balance}"));
    Ok(())
}

#[test]
fn the_balances_come_back_from_a_snapshot_and_the_transfers_after_it() -> Result<()> {
    let dir = tempfile::tempdir_in(".")?;
    for _ in 0..2 {
        let mut ledger = Ledger::open(dir.path())?;
        for _ in 0..55 {
            ledger.transfer(BANK, "ada", 3)?;
            ledger.transfer("ada", "bo", 1)?;
        }
        assert!(ledger.transfer("bo", "ada", 1000).is_err());
    }

    let ledger = Ledger::open(dir.path())?;

    let balances = [("ada", 220), (BANK, -330), ("bo", 110)].map(|(name, sum)| (name.into(), sum));
    assert_eq!(ledger.state, State { balances: balances.into(), next: Offset(220) });
    assert_eq!(ledger.transfers.bounds().wait()?, Offset(200)..Offset(220));
    assert_eq!(ledger.snapshots.bounds().wait()?, Offset(1)..Offset(2));
    Ok(())
}
