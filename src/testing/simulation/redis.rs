//! Redis's databases under power cuts and compaction, checked against a model.
//!
//! Each request is a transaction, so after a power cut the table must be as it was before the last
//! one or after it. In the end, a consumer of the log must have the same keys.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;

use super::compacted::SETTINGS;
use crate::base::record::reserved::{Kind, Space};
use crate::base::types::{FIXED_PARTITIONS, PartitionId};
use crate::runtime::io;
use crate::runtime::io::simulated::Machine;
use crate::testing::seeds::{for_each_seed, pick};
use crate::wire::redis::{self, Command, Reply, Transaction};
use crate::{Engine, Options, Result};

const DATABASES: [u8; 2] = [0, 11];

/// A string is a hash with the one field `None`.
type State = BTreeMap<(u8, String), BTreeMap<Option<String>, String>>;

#[derive(Default)]
struct Model {
    state: State,
    /// The state before the request that is under way.
    before: Option<State>,
}

fn any_name(random: &mut Rng) -> String {
    match random.u8(..12) {
        long @ 0..2 => format!("{long:0600}"),
        2 => "\0corelog:0h:4".into(),
        name => name.to_string(),
    }
}

/// A command that the state allows, with its effect on the state.
fn any_command(state: &mut State, random: &mut Rng) -> (u8, Vec<String>) {
    let (database, name, other) = (pick(random, DATABASES), any_name(random), any_name(random));
    let (key, value) = ((database, name.clone()), random.u32(..).to_string());
    let is_string = state.get(&key).is_some_and(|it| it.contains_key(&None));
    let words = match random.u8(..30) {
        0 => {
            state.retain(|(own, _), _| *own != database);
            vec!["flushdb".into()]
        }
        1..5 => {
            state.remove(&key);
            vec!["del".into(), name]
        }
        5..8 if state.contains_key(&key) => {
            let moved = state.remove(&key).unwrap();
            state.insert((database, other.clone()), moved);
            vec!["rename".into(), name, other]
        }
        8..11 if !is_string => {
            state.entry(key).or_default().remove(&Some(other.clone()));
            state.retain(|_, fields| !fields.is_empty());
            vec!["hdel".into(), name, other]
        }
        11..22 if !is_string => {
            let more = (0..pick(random, [0, 0, 3, 40])).map(|it: u8| it.to_string());
            let fields = Vec::from_iter(more.chain([other]));
            state
                .entry(key)
                .or_default()
                .extend(fields.iter().map(|it| (Some(it.clone()), value.clone())));
            let pairs = fields.into_iter().flat_map(|field| [field, value.clone()]);
            ["hset".into(), name].into_iter().chain(pairs).collect()
        }
        _ => {
            state.insert(key, [(None, value.clone())].into());
            vec!["set".into(), name, value]
        }
    };
    (database, words)
}

async fn exec(engine: &Engine, commands: Vec<(u8, Vec<String>)>) -> Result<Vec<Reply>> {
    let parse = |(database, words): (u8, Vec<String>)| {
        let words = Vec::from_iter(words.into_iter().map(Bytes::from));
        let Command::Keyed(command) = Command::parse(&words[0], &words[1..]) else {
            panic!("{words:?}")
        };
        command.within(database)
    };
    let commands = commands.into_iter().map(parse).collect();
    let steps = [Transaction { watched: Vec::new(), commands }.into_step()];
    let id = PartitionId { topic: engine.node.routes.load().by_name("t").unwrap().id, index: 0 };
    let run = async move |table: Rc<_>| redis::run(&table, &steps, usize::MAX).await;
    let replies = items(engine.node.on_table(id, run).await?.remove(0));
    assert!(!replies.iter().any(|it| matches!(it, Reply::Error(_))), "{replies:?}");
    Ok(replies)
}

fn items(reply: Reply) -> Vec<Reply> {
    let Reply::Array(items) = reply else { panic!("{reply:?}") };
    items
}

fn text(reply: Reply) -> String {
    let Reply::Bulk(bytes) = reply else { panic!("{reply:?}") };
    String::from_utf8(bytes.into()).unwrap()
}

async fn read_all(engine: &Engine) -> Result<State> {
    let mut state = State::new();
    for database in DATABASES {
        let ask = async |words: &[&str]| {
            let words = words.iter().map(|it| it.to_string()).collect();
            exec(engine, vec![(database, words)]).await.map(|mut it| it.remove(0))
        };
        let (mut names, mut cursor) = (BTreeSet::new(), None::<String>);
        while cursor.as_deref() != Some("0") {
            let mut page =
                items(ask(&["scan", cursor.as_deref().unwrap_or("0"), "count", "2"]).await?);
            names.extend(items(page.remove(1)).into_iter().map(text));
            cursor = page.pop().map(text);
        }
        assert_eq!(ask(&["dbsize"]).await?, Reply::Integer(names.len() as i64));
        for name in names {
            let fields = match ask(&["type", &name]).await? == Reply::status("string") {
                true => BTreeMap::from([(None, text(ask(&["get", &name]).await?))]),
                false => {
                    let Reply::Map(pairs) = ask(&["hgetall", &name]).await? else { panic!() };
                    assert_eq!(ask(&["hlen", &name]).await?, Reply::Integer(pairs.len() as i64));
                    pairs
                        .into_iter()
                        .map(|(field, value)| (Some(text(field)), text(value)))
                        .collect()
                }
            };
            state.insert((database, name), fields);
        }
    }
    Ok(state)
}

async fn work(model: Rc<RefCell<Model>>, mut random: Rng) -> Result<()> {
    let mut options = Options::new("/a").shards(1).memory(256 << 10).journal_max_bytes(256 << 10);
    options.compaction_backoff = Duration::from_millis(300);
    let engine = Engine::simulate(options).await?;
    if engine.topics().is_empty() {
        let own = [("corelog.table", "true"), (FIXED_PARTITIONS, "true")];
        engine.create_topic_with("t", 1, &[&SETTINGS[..], &own].concat()).await?;
    }
    let found = read_all(&engine).await?;
    let Model { state, before } = model.take();
    assert!(found == state || Some(&found) == before.as_ref(), "{found:?}\n{state:?}\n{before:?}");
    model.borrow_mut().state = found;
    for _ in 0..40 {
        let before = model.borrow().state.clone();
        let (mut state, database) = (before.clone(), pick(&mut random, DATABASES));
        let mut commands =
            Vec::from_iter((0..random.u8(1..5)).map(|_| any_command(&mut state, &mut random)));
        let names =
            Vec::from_iter(state.keys().filter(|it| it.0 == database).map(|it| Reply::text(&it.1)));
        let looks = random.u8(..3) == 0;
        let questions = [vec!["dbsize".into()], vec!["keys".into(), "*".into()]];
        commands.extend(questions.into_iter().filter(|_| looks).map(|words| (database, words)));
        model.replace(Model { state, before: Some(before) });
        let replies = exec(&engine, commands).await?;
        model.borrow_mut().before = None;
        assert!(
            !looks || replies.ends_with(&[Reply::Integer(names.len() as i64), Reply::Array(names)])
        );
        io::sleep(Duration::from_millis(pick(&mut random, [0, 0, 0, 30, 900]))).await;
    }
    assert_eq!(read_all(&engine).await?, model.borrow().state);

    for markers in DATABASES.map(|it| Kind::Marker.of(it).prefix()) {
        while !engine.table("t")?.scan(markers, None, 1).await?.is_empty() {
            io::sleep(Duration::from_secs(1)).await;
        }
    }
    let rows = engine.table("t")?.scan("", None, usize::MAX).await?;
    let count = |kind| rows.iter().filter(|row| Space::holding(&row.key).kind == kind).count();
    let values: usize = model.borrow().state.values().map(BTreeMap::len).sum();
    let counted = [
        count(Kind::Marker),
        count(Kind::String) + count(Kind::Field),
        count(Kind::String) + count(Kind::Head),
    ];
    assert_eq!(counted, [0, values, model.borrow().state.len()]);
    engine.close().await
}

#[test]
fn redis_databases_always_agree_with_a_model() {
    for_each_seed(6, |seed| {
        let (machine, mut random) = (Machine::new(seed), Rng::with_seed(seed));
        let model = Rc::<RefCell<Model>>::default();
        for run in 0..5 {
            if run < 4 && random.u8(..4) > 0 {
                machine.stop_after(random.u64(20..1500));
            }
            machine.limit_turns(4_000_000);
            let outcome = machine.run(work(model.clone(), random.fork())).transpose().unwrap();
            assert!(run < 4 || outcome.is_some());
            machine.cut_power();
        }
    });
}
