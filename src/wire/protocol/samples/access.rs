//! A request of each API for logins, users, ACLs and quotas.

use super::*;

pub fn sample(api: Api, version: i16) -> Option<Vec<u8>> {
    fn two<T: Default + Clone>() -> Vec<T> {
        vec![T::default(); 2]
    }
    Some(match api {
        Api::SaslHandshake => {
            encoded(&kafka::SaslHandshakeRequest::default().with_mechanism("PLAIN".into()), version)
        }
        Api::SaslAuthenticate => encoded(
            &kafka::SaslAuthenticateRequest::default().with_auth_bytes("\0a\0b".into()),
            version,
        ),
        Api::DescribeAcls => encoded(&kafka::DescribeAclsRequest::default(), version),
        Api::CreateAcls => {
            encoded(&kafka::CreateAclsRequest::default().with_creations(two()), version)
        }
        Api::DeleteAcls => {
            encoded(&kafka::DeleteAclsRequest::default().with_filters(two()), version)
        }
        Api::DescribeClientQuotas => {
            encoded(&kafka::DescribeClientQuotasRequest::default().with_components(two()), version)
        }
        Api::AlterClientQuotas => {
            let entry = kafka::alter_client_quotas_request::EntryData::default();
            let entries = vec![entry.with_entity(two()).with_ops(two())];
            encoded(&kafka::AlterClientQuotasRequest::default().with_entries(entries), version)
        }
        Api::DescribeUserScramCredentials => encoded(
            &kafka::DescribeUserScramCredentialsRequest::default().with_users(Some(two())),
            version,
        ),
        Api::AlterUserScramCredentials => {
            let request = kafka::AlterUserScramCredentialsRequest::default();
            encoded(&request.with_deletions(two()).with_upsertions(two()), version)
        }
        _ => return None,
    })
}
