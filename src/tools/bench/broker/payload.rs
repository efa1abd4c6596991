//! The keys and values that producers send. A record has exactly the size that was asked for.

use fastrand::Rng;

use crate::base::record::Record;
use crate::tools::bench::random_bytes;

pub const KEY_LEN: usize = 16;
const EVENTS: [&str; 6] = ["page_view", "search", "click", "add_to_cart", "checkout", "refund"];
const COUNTRIES: [&str; 8] = ["US", "DE", "IN", "BR", "JP", "GB", "FR", "NG"];
const DEVICES: [&str; 4] = ["android", "ios", "desktop", "tablet"];
const WORDS: [&str; 16] = [
    "order",
    "customer",
    "delivery",
    "payment",
    "address",
    "warehouse",
    "the",
    "was",
    "for",
    "with",
    "changed",
    "delayed",
    "confirmed",
    "returned",
    "express",
    "discount",
];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Payload {
    /// Bytes that cannot be compressed
    Random,
    /// Events of a web shop
    Json,
}

impl Payload {
    pub fn name(self) -> &'static str {
        match self {
            Payload::Random => "random",
            Payload::Json => "json",
        }
    }

    /// A `value_len` of 16 is enough for either kind.
    pub fn record(self, value_len: usize, keyed: bool, rng: &mut Rng) -> Record {
        let (key, value) = match self {
            Payload::Random => (random_bytes(KEY_LEN), random_bytes(value_len)),
            Payload::Json => (format!("{:016x}", rng.u64(..)).into(), event(value_len, rng).into()),
        };
        if keyed { Record::new(value).with_key(key) } else { Record::new(value) }
    }
}

/// An object with the fields that fit in `len` bytes, and a note that fills the rest.
fn event(len: usize, rng: &mut Rng) -> String {
    const NOTE: &str = r#""note":""#;
    const END: &str = r#""}"#;
    let fields = [
        format!(r#""id":"{:032x}","#, rng.u128(..)),
        format!(r#""time":{},"#, 1_800_000_000_000 + rng.u64(..60_000)),
        format!(r#""type":"{}","#, one_of(&EVENTS, rng)),
        format!(r#""user_id":{},"#, rng.u32(..5_000_000)),
        format!(r#""country":"{}","#, one_of(&COUNTRIES, rng)),
        format!(r#""device":"{}","#, one_of(&DEVICES, rng)),
        format!(r#""url":"https://shop.example/products/{}","#, rng.u32(..20_000)),
        format!(r#""price":{}.{:02},"#, rng.u32(..300), rng.u32(..100)),
        format!(r#""logged_in":{},"#, rng.bool()),
    ];
    let mut text = "{".to_owned();
    for field in fields {
        if text.len() + field.len() + NOTE.len() + END.len() <= len {
            text += &field;
        }
    }
    text += NOTE;
    while text.len() < len {
        text.extend([one_of(&WORDS, rng), " "]);
    }
    text.truncate(len - END.len());
    text + END
}

fn one_of(words: &[&'static str], rng: &mut Rng) -> &'static str {
    words[rng.usize(..words.len())]
}
