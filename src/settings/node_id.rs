//! A node id that comes from the host's name, as that of a StatefulSet's pod does.

use super::assignment::Assignment;
use super::error::SettingsError;
use super::kind::Text;

const FROM_HOST_NAME: &str = "hostname";

/// Replaces `node.id=hostname` by the number in the host's name.
pub fn resolve(assignment: &mut Assignment) -> Result<(), SettingsError> {
    let is_asked = assignment.text.single().is_ok_and(|it| it.eq_ignore_ascii_case(FROM_HOST_NAME));
    if assignment.setting.key == "node.id" && is_asked {
        let name = crate::runtime::io::system::host_name();
        let id = number_in(&name).ok_or_else(|| {
            let problem = format!(
                "the host's name, {name:?}, does not end in a number as corelog-2 does; rename the \
                 host, or give the id"
            );
            SettingsError::new(&assignment.origin, problem)
        })?;
        assignment.text = Text::One(id.to_string());
    }
    Ok(())
}

/// The number at the end of the name's first label. A container's random name has none.
fn number_in(name: &str) -> Option<i32> {
    let word = name.split('.').next()?.rsplit(['-', '_']).next()?;
    word.trim_start_matches(|c: char| c.is_ascii_alphabetic()).parse().ok()
}

#[test]
fn the_id_ends_the_first_label() {
    assert_eq!(["corelog-0", "k8s-12.log.svc", "kafka03"].map(number_in), [0, 12, 3].map(Some));
    assert_eq!(["broker.zone1", "3f2a9c81b7d4", "a-99999999999", ""].map(number_in), [None; 4]);
}
