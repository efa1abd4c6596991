#![no_main]

use corelog::fuzzing::RECOVERY;

libfuzzer_sys::fuzz_target!(init: corelog_fuzz::prepare(&RECOVERY), |input: &[u8]| {
    (RECOVERY.run)(input);
});
