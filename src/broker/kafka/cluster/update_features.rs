//! UpdateFeatures. Each feature has one level, so only a request for that level succeeds.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};

use crate::base::access::{Operation, Resource};
use crate::broker::kafka::rejection::{Rejection, with_outcome};
use crate::broker::state::Caller;
use crate::wire::protocol::FEATURES;

pub fn update_features(who: &Caller, request: UpdateFeaturesRequest) -> UpdateFeaturesResponse {
    let allowed = who.check(Operation::Alter, Resource::Cluster).map_err(Rejection::from);
    let outcome = allowed.and_then(|()| request.feature_updates.iter().try_for_each(check));
    let done = request.feature_updates.into_iter().filter(|_| outcome.is_ok());
    let results = done.map(|it| UpdatableFeatureResult::default().with_feature(it.feature));
    with_outcome!(UpdateFeaturesResponse::default().with_results(results.collect()), outcome)
}

fn check(
    FeatureUpdateKey { feature, max_version_level, .. }: &FeatureUpdateKey,
) -> Result<(), Rejection> {
    let level =
        FEATURES.iter().find(|(name, _)| **name == **feature).map_or(0, |(_, level)| *level);
    let message = format!(
        "{:?} stays at level {level}; corelog's features come with its releases",
        &**feature
    );
    match *max_version_level == level {
        true => Ok(()),
        false => Err(Rejection::new(ResponseError::InvalidUpdateVersion, message)),
    }
}
