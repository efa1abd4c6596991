//! Reading the acknowledgements that a request has for one partition.

use crate::base::types::Offset;
use crate::broker::queue::{Acknowledgement, Verdict};

/// The first and the last offset, and one type for all of them or one for each.
pub type Sent<'a> = (i64, i64, &'a [i8]);

/// The error says what is wrong with them. Renewals are allowed only if the request `renews`.
pub fn parse<'a>(
    batches: impl Iterator<Item = Sent<'a>>,
    renews: bool,
) -> Result<Vec<Acknowledgement>, &'static str> {
    let (mut all, mut end) = (Vec::<Acknowledgement>::new(), Offset(0));
    for (first, last, types) in batches {
        let offsets = Offset(first)..Offset(last) + 1;
        if offsets.is_empty() || offsets.start < end {
            return Err("acknowledged offsets must ascend from 0, and must not overlap");
        }
        let each = match types.len() as i64 {
            1 => offsets.end - offsets.start,
            count if count == offsets.end - offsets.start => 1,
            _ => return Err("a range of offsets needs one type, or one for each offset"),
        };
        end = offsets.start;
        for run in types.chunk_by(i8::eq) {
            let verdict = match run[0] {
                0 => Verdict::Gap,
                1 => Verdict::Accept,
                2 => Verdict::Release,
                3 => Verdict::Reject,
                4 if renews => Verdict::Renew,
                _ => {
                    return Err(
                        "an acknowledgement's type must be from 0 to 3, or 4 with IsRenewAck",
                    );
                }
            };
            all.push((end..end + each * run.len() as i64, verdict));
            end = end + each * run.len() as i64;
        }
    }
    Ok(all)
}
