#![no_main]

use corelog::fuzzing::REQUEST;

libfuzzer_sys::fuzz_target!(init: corelog_fuzz::prepare(&REQUEST), |input: &[u8]| {
    (REQUEST.run)(input);
});
