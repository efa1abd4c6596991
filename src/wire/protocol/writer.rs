//! Writes a response's frame: its size, its header and the protocol's primitive types.

use bytes::BufMut;
use kafka_protocol::ResponseError;

use super::{Api, ProtocolError, RequestHeader, TopicRef};

/// A frame that is being written.
pub struct Writer {
    pub buffer: Vec<u8>,
    version: i16,
    flexible: bool,
}

impl Writer {
    /// Starts the response to `request`, with capacity for a body of `body_bytes`.
    pub fn new(request: &RequestHeader, body_bytes: usize) -> Writer {
        let RequestHeader { api, version, correlation_id, .. } = *request;
        let buffer = Vec::with_capacity(9 + body_bytes);
        let mut writer = Writer { buffer, version, flexible: api.is_flexible(version) };
        writer.i32(0); // The size, which `finish` fills in.
        writer.i32(correlation_id);
        // A client reads the ApiVersions header before it knows which versions the broker has.
        if api != Api::ApiVersions {
            writer.no_tagged_fields();
        }
        writer
    }

    /// Completes a frame that has `bytes_elsewhere` more bytes than the buffer holds.
    pub fn finish(mut self, bytes_elsewhere: usize) -> Result<Vec<u8>, ProtocolError> {
        let size = self.buffer.len() - 4 + bytes_elsewhere;
        let size = i32::try_from(size)
            .map_err(|_| ProtocolError::Unencodable(format!("{size} bytes do not fit a frame")))?;
        self.buffer[..4].copy_from_slice(&size.to_be_bytes());
        Ok(self.buffer)
    }

    pub fn i32(&mut self, value: i32) {
        self.buffer.put_i32(value);
    }

    pub fn i64(&mut self, value: i64) {
        self.buffer.put_i64(value);
    }

    pub fn error_code(&mut self, error: Option<ResponseError>) {
        self.buffer.put_i16(error.map_or(0, |error| error.code()));
    }

    /// The length of an array or of bytes; `None` for null.
    pub fn len(&mut self, len: Option<usize>) {
        if !self.flexible {
            return self.i32(len.map_or(-1, |len| len as i32));
        }
        self.varint(len.map_or(0, |len| len + 1));
    }

    fn varint(&mut self, mut rest: usize) {
        while rest >= 0x80 {
            self.buffer.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.buffer.push(rest as u8);
    }

    pub fn string(&mut self, string: Option<&str>) -> Result<(), ProtocolError> {
        let Ok(len) = string.map_or(Ok(-1), |string| i16::try_from(string.len())) else {
            return Err(ProtocolError::Unencodable("a string is too long".into()));
        };
        if self.flexible {
            self.len(string.map(str::len));
        } else {
            self.buffer.put_i16(len);
        }
        self.buffer.extend_from_slice(string.unwrap_or_default().as_bytes());
        Ok(())
    }

    pub fn no_tagged_fields(&mut self) {
        if self.flexible {
            self.buffer.push(0);
        }
    }

    /// The tagged fields that end a structure: one if there is a `value`, and otherwise none.
    pub fn tagged_field<T>(
        &mut self,
        tag: u8,
        value: Option<T>,
        write: impl FnOnce(&mut Writer, T) -> Result<(), ProtocolError>,
    ) -> Result<(), ProtocolError> {
        let Some(value) = value else {
            self.no_tagged_fields();
            return Ok(());
        };
        let mut field = Writer { buffer: Vec::new(), ..*self };
        write(&mut field, value)?;
        self.buffer.extend([1, tag]);
        self.varint(field.buffer.len());
        self.buffer.extend(field.buffer);
        Ok(())
    }

    /// An array of topics, each with an array of partitions. Neighbours in `partitions` that have
    /// the same topic share its entry, so their order is kept. `write_partition` also writes a
    /// partition's tagged fields.
    pub fn topics<P>(
        &mut self,
        partitions: &[P],
        topic_of: impl Fn(&P) -> &TopicRef,
        mut write_partition: impl FnMut(&mut Writer, &P) -> Result<(), ProtocolError>,
    ) -> Result<(), ProtocolError> {
        let runs = || partitions.chunk_by(|a, b| topic_of(a) == topic_of(b));
        self.len(Some(runs().count()));
        for run in runs() {
            self.topic(topic_of(&run[0]))?;
            self.len(Some(run.len()));
            for partition in run {
                write_partition(self, partition)?;
            }
            self.no_tagged_fields();
        }
        Ok(())
    }

    fn topic(&mut self, topic: &TopicRef) -> Result<(), ProtocolError> {
        let version = self.version;
        match (topic, version >= TopicRef::FIRST_VERSION_WITH_IDS) {
            (TopicRef::Name(name), false) => self.string(Some(name)),
            (TopicRef::Id(id), true) => {
                self.buffer.extend_from_slice(id.0.as_bytes());
                Ok(())
            }
            _ => Err(ProtocolError::Unencodable(format!("version {version} has no {topic:?}"))),
        }
    }
}
