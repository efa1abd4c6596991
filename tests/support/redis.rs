//! A Redis client that sends words, and gives replies as text.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::{Broker, TIMEOUT};

pub const REDIS: [&str; 2] = ["--redis-listen", "127.0.0.1:0"];

pub struct Redis(pub BufReader<TcpStream>);

impl Broker {
    /// The broker must have been started with [`REDIS`].
    pub fn redis(&self) -> Redis {
        let stream = TcpStream::connect(self.listeners.last().unwrap()).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_nodelay(true).unwrap();
        Redis(BufReader::new(stream))
    }
}

fn encode<'a>(words: impl Iterator<Item = &'a str>) -> String {
    let words: Vec<_> = words.map(|it| format!("${}\r\n{it}\r\n", it.len())).collect();
    format!("*{}\r\n{}", words.len(), words.concat())
}

impl Redis {
    /// Sends the commands, which have `;` between them, in one write, and gives their replies so.
    pub fn ask(&mut self, commands: &str) -> String {
        let encode = |command: &str| encode(command.split_whitespace());
        self.0
            .get_mut()
            .write_all(commands.split(';').map(encode).collect::<String>().as_bytes())
            .unwrap();
        commands.split(';').map(|_| self.reply()).collect::<Vec<_>>().join("; ")
    }

    /// Sends one command, whose words may have spaces.
    pub fn call(&mut self, words: &[&str]) -> String {
        self.0.get_mut().write_all(encode(words.iter().copied()).as_bytes()).unwrap();
        self.reply()
    }

    pub fn reply(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        match line.trim_end().split_at_checked(1).unwrap_or(("+", "closed")) {
            ("$" | "*", "-1") | ("_", _) => "nil".into(),
            ("$", len) => {
                let mut value = vec![0; len.parse::<usize>().unwrap() + 2];
                self.0.read_exact(&mut value).unwrap();
                String::from_utf8_lossy(&value[..value.len() - 2]).into()
            }
            (mark @ ("*" | "%"), count) => {
                let count = count.parse::<usize>().unwrap() * if mark == "%" { 2 } else { 1 };
                format!("[{}]", (0..count).map(|_| self.reply()).collect::<Vec<_>>().join(" "))
            }
            (_, text) => text.into(),
        }
    }
}
