//! Frames the responses that `kafka-protocol` encodes.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiVersionsResponse;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::protocol::Encodable;

use super::writer::Writer;
use super::{Api, ProtocolError, RequestHeader};

/// Kafka's features, each with the one level that corelog has.
pub const FEATURES: &[(&str, i16)] = &[
    ("group.version", 1),
    // Kafka 4.4's, which tools show as the cluster's version.
    ("metadata.version", 33),
    // The second has dead letters.
    ("share.version", 2),
    ("streams.version", 1),
    // It lets clients use the second generation of the transaction protocol.
    ("transaction.version", 2),
];

/// The whole frame that answers `request`. It fails if `body` sets a field that the request's
/// version lacks and that the protocol does not allow to be left out.
pub fn encode_response(
    request: &RequestHeader,
    body: &impl Encodable,
) -> Result<Bytes, ProtocolError> {
    let RequestHeader { api, version, .. } = *request;
    let failed = |error| ProtocolError::Unencodable(format!("{api:?} version {version}: {error}"));
    let mut writer = Writer::new(request, body.compute_size(version).map_err(failed)?);
    body.encode(&mut writer.buffer, version).map_err(failed)?;
    writer.finish(0).map(Bytes::from)
}

/// The whole frame that answers ApiVersions. A version that is not served gets an error in version
/// 0, which every client can read, along with the versions to choose from.
pub fn encode_api_versions(request: &RequestHeader) -> Result<Bytes, ProtocolError> {
    let describe = |api: Api| {
        let (min, max) = api.advertised_versions().into_inner();
        ApiVersion::default().with_api_key(api as i16).with_min_version(min).with_max_version(max)
    };
    let body =
        ApiVersionsResponse::default().with_api_keys(Api::standard().map(describe).collect());
    if !Api::ApiVersions.versions().contains(&request.version) {
        let refusal = body.with_error_code(ResponseError::UnsupportedVersion.code());
        return encode_response(&RequestHeader { version: 0, ..*request }, &refusal);
    }
    let supported = FEATURES.iter().map(|&(name, level)| {
        let feature = SupportedFeatureKey::default().with_name(name.into());
        feature.with_min_version(level).with_max_version(level)
    });
    let finalized = FEATURES.iter().map(|&(name, level)| {
        let feature = FinalizedFeatureKey::default().with_name(name.into());
        feature.with_min_version_level(level).with_max_version_level(level)
    });
    let body = body
        .with_supported_features(supported.collect())
        .with_finalized_features(finalized.collect())
        .with_finalized_features_epoch(1);
    encode_response(request, &body)
}
