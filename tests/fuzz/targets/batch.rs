#![no_main]

use corelog::fuzzing::BATCH;

libfuzzer_sys::fuzz_target!(init: corelog_fuzz::prepare(&BATCH), |input: &[u8]| {
    (BATCH.run)(input);
});
