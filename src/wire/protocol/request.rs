//! Finds a request's frame in a stream, and reads its header.
//!
//! A frame is judged by its first eight bytes, so nothing is allocated for one that is refused.

use bytes::Bytes;

use super::reader::Reader;
use super::{Api, ProtocolError, guard};

/// The largest request other than Produce. A Fetch of 100,000 partitions fits.
pub const MAX_CONTROL_REQUEST_BYTES: usize = 4 << 20;

/// How a TLS handshake begins.
pub const TLS_MARK: [u8; 2] = [0x16, 0x03];

const SIZE_BYTES: usize = 4;
/// A key, a version, a correlation id and a null client id.
const MIN_REQUEST_BYTES: usize = 10;
const CLIENT_ID_START: usize = SIZE_BYTES + 8;

/// The length, with its size prefix, of the frame that `received` starts with. It is `None` until
/// eight bytes are there, but a bad size is refused after four.
///
/// No request may exceed `max_request_bytes`, and only Produce may exceed
/// [`MAX_CONTROL_REQUEST_BYTES`].
pub fn check_frame(
    received: &[u8],
    max_request_bytes: usize,
) -> Result<Option<usize>, ProtocolError> {
    let Some((&size, rest)) = received.split_first_chunk() else { return Ok(None) };
    let Ok(size @ MIN_REQUEST_BYTES..) = usize::try_from(i32::from_be_bytes(size)) else {
        return Err(ProtocolError::malformed("its size is too small for a header"));
    };
    if size > max_request_bytes {
        if received.starts_with(&TLS_MARK) {
            return Err(ProtocolError::Tls);
        }
        return Err(ProtocolError::TooLarge { size, limit: max_request_bytes });
    }
    if rest.len() < 4 {
        return Ok(None);
    }
    let (api, _) = read_api(&mut Reader { rest, flexible: false })?;
    if api != Api::Produce && size > MAX_CONTROL_REQUEST_BYTES {
        return Err(ProtocolError::TooLarge { size, limit: MAX_CONTROL_REQUEST_BYTES });
    }
    Ok(Some(SIZE_BYTES + size))
}

/// ApiVersions passes in any version, because its answer tells the client which one to use.
fn read_api(reader: &mut Reader<'_>) -> Result<(Api, i16), ProtocolError> {
    let (key, version) = (reader.i16()?, reader.i16()?);
    let api = Api::from_key(key).ok_or(ProtocolError::UnknownApi(key))?;
    if api != Api::ApiVersions && !api.versions().contains(&version) {
        return Err(ProtocolError::UnsupportedVersion { api, version });
    }
    Ok((api, version))
}

/// All that a response needs to know of its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    pub api: Api,
    pub version: i16,
    pub correlation_id: i32,
    /// How long the client is told to pause for its quotas.
    pub throttle_ms: i32,
}

/// A request whose body has yet to be decoded.
#[derive(Clone, Debug)]
pub struct Request {
    pub header: RequestHeader,
    pub(super) frame: Bytes,
    body_start: usize,
}

impl Request {
    /// Reads the header of a whole frame, size prefix included, without allocating.
    pub fn parse(frame: Bytes) -> Result<Request, ProtocolError> {
        // The client id keeps its old encoding in flexible versions.
        let mut reader = Reader { rest: &frame, flexible: false };
        let _size = reader.i32()?;
        let (api, version) = read_api(&mut reader)?;
        let header = RequestHeader { api, version, correlation_id: reader.i32()?, throttle_ms: 0 };
        let _client_id = reader.string()?;
        // What follows in an unknown version of ApiVersions is unknown too.
        reader.flexible = api.versions().contains(&version) && api.is_flexible(version);
        reader.skip_tagged_fields()?;
        let body_start = frame.len() - reader.rest.len();
        Ok(Request { header, frame, body_start })
    }

    /// Decodes the body as `T`, which must be the header's API. Strings are slices of the frame.
    /// Bytes after the body are ignored, as in Kafka: librdkafka sends some.
    ///
    /// Produce has its own decoder, [`super::ProduceRequest::parse`].
    pub fn decode<T: kafka_protocol::protocol::Request>(&self) -> Result<T, ProtocolError> {
        let RequestHeader { api, version, .. } = self.header;
        debug_assert_eq!(T::KEY, api as i16);
        let has_blobs = matches!(self.header.api, Api::JoinGroup | Api::SyncGroup);
        guard::decode(self.frame.slice(self.body_start..), version, has_blobs)
    }

    /// The name that the client gives itself. It is empty if it is null, or is not text.
    pub fn client_id(&self) -> &str {
        let rest = &self.frame[CLIENT_ID_START..];
        let id = Reader { rest, flexible: false }.string().ok().flatten();
        id.and_then(|id| str::from_utf8(id).ok()).unwrap_or_default()
    }

    pub fn body_len(&self) -> usize {
        self.frame.len() - self.body_start
    }

    pub(super) fn body_reader(&self) -> Reader<'_> {
        let flexible = self.header.api.is_flexible(self.header.version);
        Reader { rest: &self.frame[self.body_start..], flexible }
    }
}
