//! TLS, logins, ACLs and quotas.

mod acls;
mod audit;
mod certificates;
mod every_api;
mod key_sets;
mod logins;
mod quotas;
mod sessions;
mod tls;

#[track_caller]
fn assert_fails(outcome: Result<String, String>, cause: &str) {
    assert!(outcome.as_ref().is_err_and(|error| error.contains(cause)), "{outcome:?}");
}
